package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// harness implements testenv.T for the demo. As in a test, a failure ends the run, and then cleanups run.
type harness struct {
	ctx      context.Context
	out      io.Writer
	err      error
	cleanups []func()
}

// fatalPanic is the panic value with which Fatal unwinds the stack.
type fatalPanic struct{}

func (s *harness) runWithCleanup(runSteps func()) error {
	runRecovering := func(step func()) {
		defer func() {
			if cause := recover(); cause != nil && cause != (fatalPanic{}) {
				s.err = errors.Join(s.err, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			}
		}()
		step()
	}
	runRecovering(runSteps)
	for _, cleanup := range slices.Backward(s.cleanups) {
		runRecovering(cleanup)
	}
	return s.err
}

func (s *harness) Fatal(args ...any) {
	s.err = errors.Join(s.err, errors.New(fmt.Sprint(args...)))
	panic(fatalPanic{})
}

// Failed determines whether the programs' logs are printed. It is false after an interrupt.
func (s *harness) Failed() bool                    { return s.err != nil && s.ctx.Err() == nil }
func (s *harness) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (s *harness) Cleanup(cleanup func())          { s.cleanups = append(s.cleanups, cleanup) }
func (s *harness) Helper()                         {}

func (s *harness) TempDir() string {
	dir, err := os.MkdirTemp("", "toolremit-demo-")
	if err == nil {
		s.Cleanup(func() { s.err = errors.Join(s.err, os.RemoveAll(dir)) })
	}
	s.requireNoError(err)
	return dir
}

// requireNoError ends the run if err is not nil or the run has been interrupted.
func (s *harness) requireNoError(err error) {
	if err := errors.Join(context.Cause(s.ctx), err); err != nil {
		s.Fatal(err)
	}
}

func (s *harness) printIndented(format string, values ...any) {
	_, err := fmt.Fprintln(s.out, "   "+strings.ReplaceAll(fmt.Sprintf(format, values...), "\n", "\n   "))
	s.requireNoError(err)
}

// runProgram runs program until it exits, and returns its combined output.
func (s *harness) runProgram(env []string, program string, args ...string) string {
	command := exec.CommandContext(s.ctx, program, args...)
	command.Env = append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	if err != nil {
		s.requireNoError(fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output))
	}
	return strings.TrimSpace(string(output))
}

func (s *harness) waitUntil(description string, isDone func() bool) {
	testenv.WaitUntil(s, func() error {
		if !isDone() {
			return fmt.Errorf("timed out waiting for %s", description)
		}
		return nil
	})
}
