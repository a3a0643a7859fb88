//go:build unix

package httpclient

import (
	"errors"
	"net"
	"syscall"
)

const canPeek = true

// isOpenAndIdle reports whether a connection is open with nothing to read.
func isOpenAndIdle(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var readErr error
	err = raw.Control(func(fd uintptr) {
		var one [1]byte
		_, readErr = syscall.Read(int(fd), one[:]) // Go's sockets never block.
	})
	return err == nil && errors.Is(readErr, syscall.EAGAIN)
}
