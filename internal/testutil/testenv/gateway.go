package testenv

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// GatewaySite is a Site whose manager serves the gateway.
type GatewaySite struct {
	*ControlPlane
	// Gateways is the gateway's Service. It has no endpoint until StartGateway.
	Gateways *Service

	// directory has the files that the kubelet would mount into the gateway's pod.
	directory string
}

// StartGatewaySite starts an API server and a manager.
func StartGatewaySite(t T) *GatewaySite {
	t.Helper()
	service, err := NewService()
	requireNoError(t, err)
	t.Cleanup(service.Close)
	s := &GatewaySite{
		ControlPlane: StartControlPlane(t, "--gateway", "--gateway-url", "https://"+service.Address),
		Gateways:     service, directory: t.TempDir(),
	}
	pod := NewPod(SystemNamespace, gatewayapi.Name)
	requireNoError(t, s.Client.Create(context.Background(), pod))
	writeFile := func(name string, content []byte) {
		requireNoError(t, os.WriteFile(filepath.Join(s.directory, name), content, 0o600))
	}
	writeFile("feed", []byte(s.CreatePodToken(t, pod, podconfig.FeedAudience)))
	writeFile("ledger", []byte(s.CreatePodToken(t, pod, podconfig.LedgerAudience)))
	for _, name := range []string{"toolremit-gateway-tls", "toolremit-gateway-key"} {
		var secret corev1.Secret
		key := client.ObjectKey{Namespace: SystemNamespace, Name: name}
		requireNoError(t, s.Client.Get(context.Background(), key, &secret))
		for file, content := range secret.Data {
			writeFile(file, content)
		}
	}
	return s
}

// Gateway is a replica of the gateway.
type Gateway struct {
	*Process
	Address string
	// Health is the base URL of the health and metrics endpoints.
	Health   string
	StateDir string
	service  *Service
}

// StartGateway starts a replica with the chart's memory limit and the state directory stateDir, and adds it to the
// Service once it is ready.
func (s *GatewaySite) StartGateway(t T, stateDir string) *Gateway {
	t.Helper()
	admin := FindFreeAddress(t)
	g := &Gateway{Address: FindFreeAddress(t), Health: "http://" + admin, StateDir: stateDir, service: s.Gateways}
	env := []string{
		podconfig.EnvFeedURL + "=" + s.FeedURL, podconfig.EnvLedgerURL + "=https://" + s.Ledgers.Address,
		"CONTAINER_MEMORY_LIMIT=1073741824",
	}
	g.Process = StartProcess(t, env, s.sidecarProgram, "gateway",
		"--listen", g.Address,
		"--admin-listen", admin,
		"--state", stateDir,
		"--cert-dir", s.directory,
		"--key-file", filepath.Join(s.directory, "seed"),
		"--feed-token-file", filepath.Join(s.directory, "feed"),
		"--ledger-token-file", filepath.Join(s.directory, "ledger"))
	err := g.WaitUntilReady(func() error {
		_, err := GetBody(g.Health + "/readyz")
		return err
	})
	if err != nil && g.hasPortConflict() {
		return s.StartGateway(t, stateDir)
	}
	requireNoError(t, err)
	s.Gateways.AddEndpoint(g.Address)
	t.Cleanup(func() { s.Gateways.RemoveEndpoint(g.Address) })
	return g
}

// Terminate removes the replica from the Service, sends signal, and returns the exit code.
func (g *Gateway) Terminate(signal os.Signal) int {
	g.service.RemoveEndpoint(g.Address)
	return g.Process.Terminate(signal)
}
