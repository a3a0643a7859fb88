//go:build !linux

package egress

import (
	"errors"
	"net"
	"net/netip"
)

var errNotLinux = errors.New("the egress lock needs Linux")

// InstallLock fails, because only Linux has nftables.
func InstallLock(_, _ uint32) error { return errNotLinux }

// EnsureLock fails for the same reason.
func EnsureLock(_ string, _, _ uint32) error { return errNotLinux }

func getOriginalDestination(*net.TCPConn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errNotLinux
}
