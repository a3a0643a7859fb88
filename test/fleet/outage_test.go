//go:build long

package fleet

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// This test uses the real clock, and takes about 12 minutes. The manager loses its lease during the outage.
func TestLongAPIServerOutage(t *testing.T) {
	installation := testenv.StartInstallation(t)
	f := &fixture{T: t, installation: installation, namespace: installation.CreateNamespace(t)}
	installation.Apply(t, f.namespace, crmAudiences+`
{apiVersion: toolremit.dev/v1alpha1, kind: ToolServer, metadata: {name: crm},
  spec: {protocol: MCP, url: "https://crm.example.com", tools: [{name: get, action: read}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolPermission, metadata: {name: read},
  spec: {server: crm, rules: [{tools: [get], actions: [read]}]}}
---
{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: support},
  spec: {serviceAccounts: [bot], permissions: [read]}}`)

	var feedClients sync.WaitGroup
	t.Cleanup(feedClients.Wait)
	// checkSidecar returns the error that a tool call would get, or nil.
	startFeedClient := func(address string) (checkSidecar func() error) {
		agent := installation.CreateDefaultAgent(t, f.namespace, "bot")
		feedClient, err := newFeedClient(agent, address)
		testutil.RequireNoError(f, err)
		var lastSnapshot atomic.Pointer[feedapi.Snapshot]
		feedClients.Go(func() { _ = feedClient.Run(t.Context(), lastSnapshot.Store) })
		return func() error {
			if err := feedClient.CheckFreshness(); err != nil {
				return err
			}
			snapshot := lastSnapshot.Load()
			if snapshot == nil || time.Until(snapshot.Credentials["read"].Expires) <= 0 {
				return errors.New("the snapshot has no unexpired token")
			}
			return nil
		}
	}
	feedProxy, err := testenv.NewService(installation.Feed.Address)
	testutil.RequireNoError(f, err)
	defer feedProxy.Close()
	// Neither sidecar gets a new token during the outage, so the last token must be valid until the sidecar denies
	// calls.
	sidecars := map[string]func() error{
		"connected":    startFeedClient(installation.Feed.Address),
		"disconnected": startFeedClient(feedProxy.Address),
	}
	for _, checkSidecar := range sidecars {
		testenv.WaitUntil(t, checkSidecar)
	}

	testutil.RequireNoError(f, installation.StopAPIServer())
	feedProxy.RemoveEndpoint(installation.Feed.Address)
	feedProxy.CloseConnections()
	startTime := time.Now()
	for hasDenied := map[string]bool{}; len(hasDenied) < len(sidecars); time.Sleep(time.Second) {
		elapsed := time.Since(startTime).Round(time.Second)
		for name, checkSidecar := range sidecars {
			err := checkSidecar()
			isLate := err == nil && elapsed > 15*time.Minute
			isEarly := err != nil && elapsed < 5*time.Minute
			hasOtherError := err != nil && !strings.Contains(err.Error(), "has not confirmed")
			if isLate || isEarly || hasOtherError {
				t.Fatalf("after %v the %s sidecar returned %v, expected a stale policy after 5 to 15 minutes",
					elapsed, name, err)
			}
			if err != nil && !hasDenied[name] {
				hasDenied[name] = true
				fmt.Printf("the %s sidecar denies calls after %v: %v\n", name, elapsed, err)
			}
		}
	}
	testutil.RequireNoError(f, installation.Managers()[0].CheckReady())

	testutil.RequireNoError(f, installation.StartAPIServer())
	feedProxy.AddEndpoint(installation.Feed.Address)
	startTime = time.Now()
	for _, checkSidecar := range sidecars {
		testenv.WaitUntil(t, checkSidecar)
	}
	fmt.Printf("both sidecars allow calls again after %v\n", time.Since(startTime).Round(time.Second))
	// Status shows that the manager is the leader again.
	_, err = installation.RunKubectl("", "delete", "toolpermission", "read", "-n", f.namespace)
	testutil.RequireNoError(f, err)
	_, err = installation.RunKubectl("", "wait", "agentrole/support", "--for=condition=Ready=false", "--timeout=2m",
		"-n", f.namespace)
	testutil.RequireNoError(f, err)
	for name, checkSidecar := range sidecars {
		testenv.WaitUntil(t, func() error {
			if checkSidecar() == nil {
				return fmt.Errorf("the %s sidecar has missed the revocation", name)
			}
			return nil
		})
	}
}
