//go:build unix

package guard

import (
	"errors"
	"os"
	"syscall"
)

// processGroupAttributes lets a signal reach a server that runs below a launcher, such as npx or a shell.
var processGroupAttributes = &syscall.SysProcAttr{Setpgid: true}

func signalGroup(leader *os.Process, signal syscall.Signal) {
	_ = syscall.Kill(-leader.Pid, signal) // It fails only if every process in the group has exited.
}

// killGroup kills and reaps the rest of leader's process group. As PID 1 of a container, the guard inherits
// orphans.
func killGroup(leader *os.Process) {
	signalGroup(leader, syscall.SIGKILL)
	for {
		if _, err := syscall.Wait4(-leader.Pid, nil, 0, nil); err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}
