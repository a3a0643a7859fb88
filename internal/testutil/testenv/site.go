package testenv

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// ControlPlane is an Installation that can also run ledgers and sidecars, as the real programs.
type ControlPlane struct {
	*Installation
	// LedgerCA is the path of the CA certificates that verify the ledger.
	LedgerCA string

	ledgerProgram, sidecarProgram, ledgerKubeconfig string
}

// loopbackAudiences allows issued tokens for servers that are processes, and so have no Service.
const loopbackAudiences = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: loopback-audiences}
spec: {tokenAudiences: ["http://127.0.0.1:*"]}`

// StartControlPlane starts an API server, and a manager with managerFlags.
func StartControlPlane(t T, managerFlags ...string) *ControlPlane {
	t.Helper()
	s := &ControlPlane{
		Installation:   StartInstallation(t, managerFlags...),
		LedgerCA:       filepath.Join(t.TempDir(), "ca.crt"),
		ledgerProgram:  BuildProgram(t, "./cmd/remit-ledger"),
		sidecarProgram: BuildProgram(t, "./cmd/remit-proxy"),
	}
	s.Apply(t, "", loopbackAudiences)
	var err error
	s.ledgerKubeconfig, err = s.CreateKubeconfig(SystemNamespace, "toolremit-ledger")
	requireNoError(t, err)
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: SystemNamespace, Name: "toolremit-ledger-tls"}
	WaitUntil(t, func() error { return s.Client.Get(context.Background(), key, &secret) })
	requireNoError(t, os.WriteFile(s.LedgerCA, secret.Data["ca.crt"], 0o600))
	return s
}

// Ledger is a replica of remit-ledger, which authenticates as the ledger's ServiceAccount.
type Ledger struct {
	*Process
	// Health is the base URL of the health and metrics endpoints.
	Health  string
	Address string
	service *Service
}

var listenAddressPattern = regexp.MustCompile(`"address":"([^"]+)","tls"`)

// StartLedger starts a replica, and adds it to the Service once it is ready. database is a directory or a
// PostgreSQL URL.
func (s *ControlPlane) StartLedger(t T, database string, flags ...string) *Ledger {
	t.Helper()
	commandLine := append([]string{
		s.ledgerProgram,
		"--kubeconfig", s.ledgerKubeconfig,
		"--listen-address", "127.0.0.1:0",
		"--health-address", "127.0.0.1:0",
	}, flags...)
	var env []string
	if strings.HasPrefix(database, "postgres:") {
		env = append(env, "REMIT_POSTGRES_URL="+database)
	} else {
		commandLine = append(commandLine, "--dir", database)
	}
	ledger := &Ledger{Process: StartProcess(t, env, commandLine...), service: s.Ledgers}
	requireNoError(t, ledger.WaitUntilReady(func() error {
		matches := listenAddressPattern.FindAllStringSubmatch(ledger.ReadLog(), 2)
		if len(matches) < 2 {
			return errors.New("the ledger is not listening")
		}
		ledger.Health = "http://" + matches[0][1]
		ledger.Address = matches[1][1]
		_, err := GetBody(ledger.Health + "/readyz")
		return err
	}))
	s.Ledgers.AddEndpoint(ledger.Address)
	t.Cleanup(func() { s.Ledgers.RemoveEndpoint(ledger.Address) })
	return ledger
}

// Terminate removes the replica from the Service, sends signal, and returns the exit code.
func (l *Ledger) Terminate(signal os.Signal) int {
	l.service.RemoveEndpoint(l.Address)
	return l.Process.Terminate(signal)
}

// Sidecar is remit-proxy, as an Agent's pod would run it.
type Sidecar struct {
	*Process
	URL string
}

// StartSidecar starts the agent's sidecar with agent.Env, which the caller may have changed, and waits until the
// sidecar has a policy. wrapper is prepended to the command line.
func (s *ControlPlane) StartSidecar(t T, agent *Agent, wrapper ...string) *Sidecar {
	t.Helper()
	env := []string{podconfig.EnvPod + "=" + agent.Pod.Name}
	for name, value := range agent.Env {
		// There is no pod whose traffic could be locked.
		if name != podconfig.EnvEgress {
			env = append(env, name+"="+value)
		}
	}
	address := FindFreeAddress(t)
	commandLine := slices.Concat(wrapper, []string{
		s.sidecarProgram,
		"--listen", address,
		"--admin-listen", "127.0.0.1:0",
		"--state", agent.StateDir,
		"--feed-token-file", agent.FeedTokenFile,
		"--ledger-token-file", agent.LedgerTokenFile,
	})
	sidecar := &Sidecar{URL: "http://" + address, Process: StartProcess(t, env, commandLine...)}
	err := sidecar.WaitUntilReady(func() error {
		_, err := GetBody(sidecar.URL + "/readyz")
		return err
	})
	if err != nil && sidecar.hasPortConflict() {
		return s.StartSidecar(t, agent, wrapper...)
	}
	requireNoError(t, err)
	return sidecar
}
