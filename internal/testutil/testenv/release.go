package testenv

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ReleaseCommit is the last release, from which upgrades are tested.
const ReleaseCommit = "6ac20fa"

// jsonImportReplacer replaces the release's JSON library, which Go 1.27 cannot compile, with its copy in the
// standard library.
var jsonImportReplacer = strings.NewReplacer(
	`"github.com/go-json-experiment/json/jsontext"`, `"encoding/json/jsontext"`,
	`"github.com/go-json-experiment/json/v1"`, `"encoding/json"`,
	`"github.com/go-json-experiment/json"`, `"encoding/json/v2"`,
)

// ExtractRelease returns a directory under bin/ with the source of ReleaseCommit, taken from the
// git history. It has this checkout's go.mod, so that the two builds share their compiled libraries.
func ExtractRelease(t T) string {
	t.Helper()
	module, err := os.ReadFile(filepath.Join(FindModuleRoot(), "go.mod"))
	requireNoError(t, err)
	name := fmt.Sprintf(".release-%s-%.4x", ReleaseCommit, sha256.Sum256(module))
	directory := filepath.Join(FindModuleRoot(), "bin", name)
	if _, err := os.Stat(directory); err == nil {
		return directory
	}
	requireNoError(t, os.MkdirAll(filepath.Dir(directory), 0o750))
	staging, err := os.MkdirTemp(filepath.Dir(directory), ".staging-")
	requireNoError(t, err)
	defer os.RemoveAll(staging)
	requireNoError(t, writeRelease(staging))
	// The rename fails if another test process has just done the same.
	if err := os.Rename(staging, directory); !os.IsExist(err) {
		requireNoError(t, err)
	}
	return directory
}

func writeRelease(directory string) error {
	data, err := exec.Command("git", "-C", FindModuleRoot(), "archive", "--format=zip", ReleaseCommit).Output()
	if err != nil {
		return fmt.Errorf("git archive %s, which needs a clone with full history: %w", ReleaseCommit, err)
	}
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	if err := os.CopyFS(directory, archive); err != nil {
		return err
	}
	return fs.WalkDir(archive, ".", func(path string, _ fs.DirEntry, err error) error {
		var source fs.FS = archive
		if path == "go.mod" || path == "go.sum" {
			source = os.DirFS(FindModuleRoot())
		} else if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		text, err := fs.ReadFile(source, path)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(directory, path), []byte(jsonImportReplacer.Replace(string(text))), 0o600)
	})
}

// BuildRelease compiles a main package of ReleaseCommit, such as ./cmd/remit-proxy, and returns the program's path.
func BuildRelease(t T, packagePath string) string {
	t.Helper()
	program, err := buildModule(ExtractRelease(t), t.TempDir(), packagePath)
	requireNoError(t, err)
	return program
}
