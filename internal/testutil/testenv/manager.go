package testenv

import (
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
)

// Manager is one replica of the real manager program, which authenticates as the manager's ServiceAccount.
type Manager struct {
	// These are the replica's listen addresses, which bypass the Service.
	Webhooks, Feed, JWKS, Health, Metrics string
	Process                               *os.Process

	installation   *Installation
	managerProcess *Process
}

// StartManager starts a replica, waits until it is ready, and adds it to the Service.
func (i *Installation) StartManager(flags ...string) (*Manager, error) {
	m, err := i.LaunchManager(flags...)
	if err != nil {
		return nil, err
	}
	if err := m.JoinService(); err != nil {
		if m.managerProcess.hasPortConflict() {
			return i.StartManager(flags...)
		}
		return nil, err
	}
	return m, i.WaitForWebhooks()
}

// LaunchManager starts the process without waiting for it. flags override the default flags.
func (i *Installation) LaunchManager(flags ...string) (*Manager, error) {
	m := &Manager{installation: i}
	args := []string{
		i.managerProgram,
		"--kubeconfig", i.managerKubeconfig,
		"--feed-url", i.FeedURL,
		"--issuer", i.Issuer,
		"--extra-hosts", "127.0.0.1",
		"--ledger-url", "https://" + i.Ledgers.Address,
	}
	addresses := map[string]*string{
		"webhook": &m.Webhooks,
		"feed":    &m.Feed,
		"jwks":    &m.JWKS,
		"health":  &m.Health,
		"metrics": &m.Metrics,
	}
	var listeners []net.Listener
	for name, address := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		*address = listener.Addr().String()
		listeners = append(listeners, listener)
		args = append(args, "--"+name+"-address", *address)
	}
	for _, listener := range listeners {
		listener.Close()
	}
	process, err := launchProcess(i.directory, os.Environ(), slices.Concat(args, flags))
	if err != nil {
		return nil, err
	}
	m.managerProcess = process
	m.Process = process.Process
	i.mu.Lock()
	defer i.mu.Unlock()
	i.managers = append(i.managers, m)
	return m, nil
}

// JoinService waits until the replica is ready, and adds it to the Service.
func (m *Manager) JoinService() error {
	if err := m.managerProcess.WaitUntilReady(m.CheckReady); err != nil {
		return err
	}
	m.installation.Webhooks.AddEndpoint(m.Webhooks)
	m.installation.Feed.AddEndpoint(m.Feed)
	m.installation.JWKS.AddEndpoint(m.JWKS)
	return nil
}

// CheckReady returns nil if /readyz responds with 200, and otherwise an error that includes the response.
func (m *Manager) CheckReady() error {
	_, err := GetBody("http://" + m.Health + "/readyz")
	return err
}

// HasExited reports whether the process has exited.
func (m *Manager) HasExited() bool { return m.managerProcess.HasExited() }

// ReadLog returns the replica's standard error so far.
func (m *Manager) ReadLog() string { return m.managerProcess.ReadLog() }

// Stop sends SIGTERM, as a rollout does, and returns an error unless the exit code is 0.
func (m *Manager) Stop() error {
	if m.terminate(syscall.SIGTERM) != 0 {
		return fmt.Errorf("the manager exited with %s", m.managerProcess.ProcessState)
	}
	return nil
}

// Kill sends SIGKILL, to simulate a crash.
func (m *Manager) Kill() { m.terminate(syscall.SIGKILL) }

func (m *Manager) terminate(signal os.Signal) int {
	m.installation.Webhooks.RemoveEndpoint(m.Webhooks)
	m.installation.Feed.RemoveEndpoint(m.Feed)
	m.installation.JWKS.RemoveEndpoint(m.JWKS)
	return m.managerProcess.Terminate(signal)
}
