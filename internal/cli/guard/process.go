package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// exitTimeout is how long a server has to exit after its input is closed, and again after SIGTERM.
const exitTimeout = 2 * time.Second

// runServer runs a stdio server until it exits or ctx is done, and then kills its child processes.
// It writes each line from input to the server's stdin, and calls handleLine with each line of output.
func runServer(
	ctx context.Context, argv []string, stderr io.Writer, budget *memory.Budget,
	input <-chan []byte, handleLine func(line []byte),
) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	stdin, err := command.StdinPipe()
	if err != nil {
		return err
	}
	stdout, stdoutWriter := io.Pipe()
	command.Stdout = stdoutWriter
	command.Stderr = stderr
	command.SysProcAttr = processGroupAttributes
	var sigtermTimer *time.Timer
	command.WaitDelay = 2 * exitTimeout
	command.Cancel = func() error {
		sigtermTimer = time.AfterFunc(exitTimeout, func() { signalGroup(command.Process, syscall.SIGTERM) })
		return stdin.Close()
	}
	if err := command.Start(); err != nil {
		return err
	}
	go writeInput(ctx, stdin, input)
	exit := make(chan error, 1)
	go func() {
		err := command.Wait()
		if sigtermTimer != nil {
			sigtermTimer.Stop()
		}
		killGroup(command.Process)
		stdoutWriter.Close()
		exit <- err
	}()

	if err = readLines(ctx, stdout, budget, handleLine); err == nil {
		return <-exit
	}
	stop()
	stdout.Close()
	<-exit //nolint:errcheck // The process was stopped on purpose, so its exit status is irrelevant.
	if errors.Is(err, memory.ErrTooLarge) {
		return fmt.Errorf("the server wrote a message of more than %d MiB", mcp.MaxResponseBytes>>20)
	}
	return fmt.Errorf("reading the server's output: %w", err)
}

// writeInput writes lines from input to stdin, so that a request can be cancelled when the server stops reading.
// It receives an empty line only after the previous line is written, which signals that its memory is free.
func writeInput(ctx context.Context, stdin io.Writer, input <-chan []byte) {
	for {
		select {
		case line := <-input:
			if len(line) > 0 {
				// The write fails once the server exits, and the exit is reported to its calls.
				_, _ = stdin.Write(line)
			}
		case <-ctx.Done():
			return
		}
	}
}
