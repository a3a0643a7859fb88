package testenv

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Process is a running program.
type Process struct {
	*exec.Cmd
	logPath string
	exited  chan struct{}
}

// launchProcess starts commandLine with the environment env, and writes its standard error to a file in directory.
func launchProcess(directory string, env, commandLine []string) (*Process, error) {
	logFile, err := os.CreateTemp(directory, "log")
	if err != nil {
		return nil, err
	}
	defer logFile.Close()
	p := &Process{
		Cmd:     exec.Command(commandLine[0], commandLine[1:]...),
		logPath: logFile.Name(),
		exited:  make(chan struct{}),
	}
	p.Env = append([]string{}, env...)
	p.Stderr = logFile
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	return p, nil
}

// StartProcess runs commandLine with only the environment env, until the test ends. If the test fails, the
// process's standard error is logged.
func StartProcess(t T, env []string, commandLine ...string) *Process {
	t.Helper()
	p, err := launchProcess(t.TempDir(), env, commandLine)
	requireNoError(t, err)
	t.Cleanup(func() {
		p.Terminate(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s logged:\n%.3000s", filepath.Base(commandLine[0]), p.ReadLog())
		}
	})
	return p
}

// ReadLog returns the process's standard error so far.
func (p *Process) ReadLog() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

// HasExited reports whether the process has exited.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// WaitUntilReady waits until checkReady returns nil. It returns an error immediately if the process exits.
func (p *Process) WaitUntilReady(checkReady func() error) error {
	err := pollUntil(func() error {
		if p.HasExited() {
			return nil
		}
		return checkReady()
	})
	if err != nil || p.HasExited() {
		name := filepath.Base(p.Path)
		return errors.Join(err, fmt.Errorf("%s did not become ready; its log:\n%s", name, p.ReadLog()))
	}
	return nil
}

// hasPortConflict reports whether another process bound a port after it was chosen for this process.
func (p *Process) hasPortConflict() bool {
	return strings.Contains(p.ReadLog(), "address already in use")
}

// Terminate sends signal, waits for the process to exit, and returns the exit code.
func (p *Process) Terminate(signal os.Signal) int {
	_ = p.Process.Signal(signal)
	<-p.exited
	return p.ProcessState.ExitCode()
}

// ReadMemoryMiB returns the named field of Linux's /proc/PID/status, such as VmRSS, in MiB.
func (p *Process) ReadMemoryMiB(t T, name string) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	requireNoError(t, err)
	_, line, _ := strings.Cut(string(status), name+":")
	var kibibytes float64
	_, err = fmt.Sscan(line, &kibibytes)
	requireNoError(t, err)
	return kibibytes / 1024
}

// FindFreeAddress returns an unused loopback address. Another process may bind it before the caller does.
func FindFreeAddress(t T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}
