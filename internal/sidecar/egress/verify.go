package egress

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

const (
	verifyAttemptTimeout = time.Second
	verifyRetryDelay     = 500 * time.Millisecond
)

// WaitForLock returns nil once a TCP connection to address is redirected to the relay's port, and an error if ctx
// ends before that. It needs no privilege. The caller must not be the sidecar's user, and address must not be local.
func WaitForLock(ctx context.Context, address string) error {
	for attempt := 0; ; attempt++ {
		err := checkRedirection(address)
		if err == nil {
			return nil
		}
		if attempt == 0 {
			slog.Warn("Waiting for the DaemonSet toolremit-cni to install the egress lock", "error", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the egress lock is not installed; check the toolremit-cni pod on this node: %w", err)
		case <-time.After(verifyRetryDelay):
		}
	}
}

func checkRedirection(address string) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: podconfig.RelayPort})
	if err != nil {
		return err
	}
	defer listener.Close()
	outbound, err := net.DialTimeout("tcp", address, verifyAttemptTimeout)
	if err != nil {
		return err
	}
	defer outbound.Close()
	errNotRedirected := errors.New("a connection to " + address + " was not redirected")
	if err := listener.SetDeadline(time.Now().Add(verifyAttemptTimeout)); err != nil {
		return err
	}
	inbound, err := listener.AcceptTCP()
	if err != nil {
		return errNotRedirected
	}
	defer inbound.Close()
	// Another pod can connect to this port too, but not to the loopback address.
	if !inbound.LocalAddr().(*net.TCPAddr).IP.IsLoopback() {
		return errNotRedirected
	}
	return nil
}
