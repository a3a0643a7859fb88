//go:build !unix

package guard

import (
	"os"
	"syscall"
)

// With no process groups, only the server's own process is ended, and exec does that.
var processGroupAttributes *syscall.SysProcAttr

func signalGroup(*os.Process, syscall.Signal) {}

func killGroup(*os.Process) {}
