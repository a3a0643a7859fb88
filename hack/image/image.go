// Package image builds container images of Go programs, with no container engine and no base image.
package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// LocalRegistry is the name prefix of images that are loaded from archives. No node can pull from it.
const LocalRegistry = "localhost/toolremit"

// nonRootUser is numeric so that the kubelet can verify runAsNonRoot.
const nonRootUser = "65532:65532"

// Program is a main package to build into an image.
type Program struct {
	// Name is the image's name, and the program's file name in the image's root.
	Name string
	// Package is the package argument of go build.
	Package string
	// Directory is where go build runs, by default the working directory.
	Directory string
	// Arch is a GOARCH.
	Arch string
	// KeepPaths omits -trimpath. The image is then not reproducible, but its build shares the cache of
	// ordinary builds, which makes it fast enough for tests.
	KeepPaths bool
}

// Build compiles the program and returns its image, whose digest depends only on the source and the Go version.
func Build(ctx context.Context, program Program) (v1.Image, error) {
	binary, err := compileProgram(ctx, program)
	if err != nil {
		return nil, err
	}
	baseLayer, err := buildLayer(
		layerEntry{name: "etc/", mode: 0o755},
		layerEntry{name: "etc/ssl/", mode: 0o755},
		layerEntry{name: "etc/ssl/certs/", mode: 0o755},
		layerEntry{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: encodePublicRoots()},
		layerEntry{name: "tmp/", mode: 0o1777},
	)
	if err != nil {
		return nil, err
	}
	programLayer, err := buildLayer(layerEntry{name: program.Name, mode: 0o755, content: binary})
	if err != nil {
		return nil, err
	}
	configured, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: program.Arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program.Name},
			Env:        []string{"PATH=/"},
			User:       nonRootUser,
			Labels: map[string]string{
				"org.opencontainers.image.title":    program.Name,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(configured, baseLayer, programLayer)
}

func compileProgram(ctx context.Context, program Program) ([]byte, error) {
	dir, err := os.MkdirTemp("", "toolremit-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, program.Name)
	build := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-trimpath=%t", !program.KeepPaths),
		"-buildvcs=false", "-ldflags=-s -w -buildid=", "-o", binary, program.Package)
	build.Dir = program.Directory
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+program.Arch)
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building %s for %s: %w\n%s", program.Package, program.Arch, err, output)
	}
	return os.ReadFile(binary)
}

// encodePublicRoots returns Mozilla's roots as PEM. A root that is trusted only under a constraint is left
// out, because PEM cannot carry the constraint.
func encodePublicRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// layerEntry is a file, or a directory if name ends in a slash.
type layerEntry struct {
	name    string
	mode    int64
	content []byte
}

func buildLayer(entries ...layerEntry) (v1.Layer, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		headerErr := writer.WriteHeader(&tar.Header{Name: e.name, Mode: e.mode, Size: int64(len(e.content))})
		_, contentErr := writer.Write(e.content)
		if err := errors.Join(headerErr, contentErr); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
}
