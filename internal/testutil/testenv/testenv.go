// Package testenv starts the real servers and programs that tests and the demo run against.
package testenv

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// waitTimeout limits every wait. It is long enough for a heavily loaded machine.
const waitTimeout = 2 * time.Minute

// T is the subset of testing.TB that this package needs, so that the demo can implement it.
type T interface {
	Helper()
	Fatal(args ...any)
	Failed() bool
	Logf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// FindModuleRoot returns the directory that contains go.mod.
func FindModuleRoot() string {
	directory, err := os.Getwd()
	for ; err == nil && directory != filepath.Dir(directory); directory = filepath.Dir(directory) {
		if _, err := os.Stat(filepath.Join(directory, "go.mod")); err == nil {
			return directory
		}
	}
	panic("testenv: the working directory is outside the module")
}

// BuildProgram compiles a main package, such as ./cmd/remit, and returns the program's path.
func BuildProgram(t T, packagePath string) string {
	t.Helper()
	program, err := BuildProgramIn(t.TempDir(), packagePath)
	requireNoError(t, err)
	return program
}

// BuildProgramIn is BuildProgram for a TestMain: it writes the program to directory.
func BuildProgramIn(directory, packagePath string) (string, error) {
	return buildModule(FindModuleRoot(), directory, packagePath)
}

func buildModule(moduleRoot, directory, packagePath string) (string, error) {
	program := filepath.Join(directory, filepath.Base(packagePath))
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, packagePath)
	// Disable cgo, as for the released binaries, even when the tests run with the race detector.
	build.Dir = moduleRoot
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", packagePath, err, output)
	}
	return program, nil
}

// GetBody sends a GET request to url and returns the response body. If the status is not 200, it also returns an error
// that includes the body.
func GetBody(url string) (string, error) {
	response, err := (&http.Client{Timeout: waitTimeout}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// WaitUntil waits until condition returns nil. After waitTimeout it fails the test with the last error.
func WaitUntil(t T, condition func() error) {
	t.Helper()
	requireNoError(t, pollUntil(condition))
}

func pollUntil(condition func() error) error {
	deadline := time.Now().Add(waitTimeout)
	for interval := 10 * time.Millisecond; ; interval = min(2*interval, 250*time.Millisecond) {
		if err := condition(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(interval)
	}
}

func requireNoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
