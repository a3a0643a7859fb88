// Package portability checks the files that a build for Linux never compiles.
package portability

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func listFunctions(t *testing.T, directory string, files []string) (names []string) {
	for _, file := range files {
		parsed := testutil.Must(parser.ParseFile(token.NewFileSet(), filepath.Join(directory, file), nil, 0))(t)
		for _, declaration := range parsed.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok {
				names = append(names, function.Name.Name)
			}
		}
	}
	return names
}

// A rename on Linux does not reach a fallback, and compiling for a second system would take minutes.
func TestEachFallbackFunctionHasALinuxCounterpart(t *testing.T) {
	linux := build.Default
	linux.GOOS = "linux"
	checkedCount := 0
	root := filepath.Join(testenv.FindModuleRoot(), "internal")
	testutil.RequireNoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "node_modules" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_other.go") {
			return err
		}
		directory := filepath.Dir(path)
		counterparts := listFunctions(t, directory, testutil.Must(linux.ImportDir(directory, 0))(t).GoFiles)
		for _, name := range listFunctions(t, directory, []string{entry.Name()}) {
			checkedCount++
			if !slices.Contains(counterparts, name) {
				t.Errorf("%s declares %s; expected a function of that name in the files for Linux", path, name)
			}
		}
		return nil
	}))
	if checkedCount == 0 {
		t.Error("found no fallback function, expected at least one")
	}
}
