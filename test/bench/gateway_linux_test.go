package bench

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/sidecar/gatewayclient"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// buildComparedManifests returns the same 50 rules as a namespace's own objects, and as the platform's objects with
// the role that names them. The rules read no user, since a cluster permission does not trust Remit-User.
func buildComparedManifests(upstream string) (own, platform, role string) {
	own = strings.NewReplacer("user.site_id", "agent.namespace", "user.role == 'staff' && ", "").
		Replace(buildManifests(upstream, 50, ""))
	converted := strings.NewReplacer(
		"kind: Tool", "kind: ClusterTool", "  server: crm", "  server: crm\n  namespaceSelector: {}",
		"permissions: [", "clusterPermissions: [", "[bot]", "[bot, "+strings.Join(listBotNames(), ", ")+"]",
	).Replace(own)
	platform, role, _ = strings.CutLast(converted, "---")
	return own, platform, role
}

func listBotNames() (names []string) {
	for i := range 25 {
		names = append(names, fmt.Sprint("bot-", i))
	}
	return names
}

// Each sub-benchmark does its own timing, and runs once regardless of b.N.
func BenchmarkGateway(b *testing.B) {
	site := testenv.StartGatewaySite(b)
	site.StartLedger(b, b.TempDir(), "--quota-drops-oldest")
	gateway := site.StartGateway(b, b.TempDir())
	upstream := startUpstream(b, buildJSONResponse(1<<10))
	own, platform, role := buildComparedManifests(upstream)
	site.Apply(b, "", platform)
	createNamespace := func(b *testing.B, manifests string) string {
		namespace := site.CreateNamespace(b)
		site.Apply(b, namespace, manifests)
		testutil.Must(site.RunKubectl("", "wait", "-n", namespace, "agentrole/staff", "--for=condition=Ready"))(b)
		return namespace
	}

	// The added latency is that of a call through a sidecar and the gateway, over the same call through a
	// sidecar alone.
	b.Run("latency", func(b *testing.B) {
		startSidecar := func(manifests string) string {
			agent := site.CreateDefaultAgent(b, createNamespace(b, manifests), "bot")
			return strings.TrimPrefix(site.StartSidecar(b, agent).URL, "http://")
		}
		measureLatency := func(address string) float64 {
			latencies := runLoad(b, address, 1, roundDuration, newRequestGenerator(address, 50))
			return float64(computeMedian(latencies).Microseconds())
		}
		local, relayed := startSidecar(own), startSidecar(role)
		var localLatencies, addedLatencies []float64
		for range roundCount {
			latency := measureLatency(local)
			localLatencies = append(localLatencies, latency)
			addedLatencies = append(addedLatencies, measureLatency(relayed)-latency)
		}
		b.ReportMetric(computeMedian(localLatencies), "sidecar-µs")
		b.ReportMetric(computeMedian(addedLatencies), "added-µs")
		b.ReportMetric(0, "ns/op")
	})

	// Each agent has a pod, a connection and one call. The relay runs in this process, in place of 1,000 sidecars.
	b.Run("agents=1000", func(b *testing.B) {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(testutil.Must(os.ReadFile(site.LedgerCA))(b))
		b.ReportMetric(gateway.ReadMemoryMiB(b, "VmRSS"), "initial-MiB")
		var clients []*gatewayclient.Client
		for range 1000 / len(listBotNames()) {
			namespace := createNamespace(b, role)
			for _, name := range listBotNames() {
				clients = append(clients, gatewayclient.New(gatewayclient.Config{
					GetURL:    func() string { return "https://" + gateway.Address },
					TokenFile: site.CreateDefaultAgent(b, namespace, name).LedgerTokenFile,
					TLS:       &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13},
				}))
				callThroughGateway(b, clients[len(clients)-1])
			}
		}
		for _, client := range clients {
			callThroughGateway(b, client)
		}
		time.Sleep(idleDelay)
		metrics := testutil.Must(testenv.GetBody(gateway.Health + "/metrics"))(b)
		b.ReportMetric(proxy{t: b}.parseNumber(metrics, `\ntoolremit_gateway_pods (\d+)`), "pods")
		b.ReportMetric(gateway.ReadMemoryMiB(b, "VmRSS"), "resident-MiB")
		b.ReportMetric(gateway.ReadMemoryMiB(b, "VmHWM"), "peak-MiB")
		b.ReportMetric(0, "ns/op")
	})
}

func callThroughGateway(b *testing.B, client *gatewayclient.Client) {
	encoded := bytes.NewReader(buildToolCallRequest("localhost", 0, 0))
	request := testutil.Must(http.ReadRequest(bufio.NewReader(encoded)))(b)
	// This is what a sidecar sends for a user whom the role "staff" accepts.
	users := base64.RawURLEncoding.EncodeToString([]byte(`{"scope":"user","roles":{"staff":{"sub":"user"}}}`))
	response := testutil.Must(client.Send(b.Context(), request, nil, users))(b)
	defer response.Body.Close()
	if body := testutil.Must(io.ReadAll(response.Body))(b); !bytes.Contains(body, []byte("Lead 4711")) {
		b.Fatalf("got %.300s, expected the upstream's result", body)
	}
}
