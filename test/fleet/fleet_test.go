//go:build long

// Package fleet measures the real manager, on a real API server, with many real feed clients.
package fleet

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar/feedclient"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var (
	sidecarCount = flag.Int("sidecars", 200,
		"number of sidecars; every 10 form one agent, which has its own role and permission")
	changeCount = flag.Int("changes", 200,
		"number of changes to time for one agent; 5% as many are timed for the shared permission")
	idleDuration = flag.Duration("rest", 35*time.Second, "how long to count the API writes of the idle manager")
)

const podsPerAgent = 10

// fixture is one namespace in which every role has the permission "shared".
type fixture struct {
	*testing.T
	installation  *testenv.Installation
	manager       *testenv.Manager
	namespace     string
	agentCount    int
	currentChange atomic.Pointer[policyChange]
}

// policyChange is one update of a permission. Sidecars identify it by marker, which is the message of the
// permission's first rule.
type policyChange struct {
	permission, marker string
	remainingSidecars  atomic.Int64
	done               chan struct{}
}

func TestFleet(t *testing.T) {
	installation := testenv.StartInstallation(t)
	f := &fixture{
		T:            t,
		installation: installation,
		manager:      installation.Managers()[0],
		namespace:    installation.CreateNamespace(t),
		agentCount:   max(*sidecarCount/podsPerAgent, 1),
	}
	totalSidecars := f.agentCount * podsPerAgent
	f.startSidecars()
	f.waitUntilAllPodsEnforce()
	fmt.Printf("%d sidecars and %d roles on one manager\n", totalSidecars, f.agentCount)

	var singleAgentLatencies, sharedLatencies []time.Duration
	for i := range *changeCount {
		latency := f.measureChange(fmt.Sprint("own-", i%f.agentCount), podsPerAgent)
		singleAgentLatencies = append(singleAgentLatencies, latency)
	}
	fmt.Printf("API write to enforcement, one agent: %s (goal: p99 under 100ms)\n",
		formatPercentiles(singleAgentLatencies))
	for range max(*changeCount/20, 1) {
		sharedLatencies = append(sharedLatencies, f.measureChange("shared", totalSidecars))
	}
	fmt.Printf("API write to delivery, all sidecars: %s (goal: under 2s)\n", formatPercentiles(sharedLatencies))

	f.waitUntilAllPodsEnforce()
	// Events are written after the status change that they report.
	time.Sleep(5 * time.Second)
	writes := f.countWrites()
	cpuSeconds := f.getMetric("process_cpu_seconds_total")
	time.Sleep(*idleDuration)
	writes = f.countWrites() - writes
	cpuSeconds = f.getMetric("process_cpu_seconds_total") - cpuSeconds
	fmt.Printf("at rest for %v: %.0f API writes besides the leader's lease (goal: 0), %.1f%% of a core\n",
		*idleDuration, writes, 100*cpuSeconds/idleDuration.Seconds())
	if writes != 0 {
		t.Errorf("the idle manager made %.0f API writes, expected 0", writes)
	}
	f.printMemory("before the restart")

	address := f.manager.Feed
	startTime := time.Now()
	f.manager.Kill()
	var err error
	f.manager, err = installation.StartManager("--feed-address", address)
	testutil.RequireNoError(f, err)
	f.waitUntil(func() bool { return int(f.getMetric("toolremit_feed_sidecars")) == totalSidecars })
	fmt.Printf("SIGKILL to all reconnected: %v (goal: under 60s)\n", time.Since(startTime).Round(100*time.Millisecond))
	f.measureChange("shared", totalSidecars)
	f.printMemory("after the restart")
}

// buildManifests returns a server with 50 tools, the shared permission, and a role and a permission for each agent.
func buildManifests(agentCount int) string {
	const header = "---\napiVersion: toolremit.dev/v1alpha1\n"
	const server = header + `kind: ToolServer
metadata: {name: crm}
spec:
  protocol: MCP
  url: https://crm.example.com/mcp
  tools:
`
	const toolFormat = "  - {name: tool_%d, action: read, description: %q, " +
		"inputSchema: {type: object, properties: {site: {type: string}, days: {type: integer, maximum: %d}}}}\n"
	const permissionFormat = header + `kind: ToolPermission
metadata: {name: %s}
spec:
  server: crm
  rules: [{tools: [%q], actions: [read], arguments: {site: {bind: agent.serviceAccount}}, when: "args.days <= %d"}]
`
	const roleFormat = header + `kind: AgentRole
metadata: {name: agent-%d}
spec: {serviceAccounts: [agent-%[1]d], permissions: [shared, own-%[1]d]}
`
	var manifests strings.Builder
	manifests.WriteString(crmAudiences + "\n")
	manifests.WriteString(server)
	for i := range 50 {
		fmt.Fprintf(&manifests, toolFormat, i, strings.Repeat("Reads leads. ", 20), 400+i)
	}
	fmt.Fprintf(&manifests, permissionFormat, "shared", "tool_1*", 365)
	for i := range agentCount {
		fmt.Fprintf(&manifests, permissionFormat, fmt.Sprint("own-", i), fmt.Sprint("tool_", i%50), i)
		fmt.Fprintf(&manifests, roleFormat, i)
	}
	return manifests.String()
}

// newFeedClient returns a client of the feed at address, configured as the agent's sidecar would be.
func newFeedClient(agent *testenv.Agent, address string) (*feedclient.Client, error) {
	return feedclient.New(feedclient.Config{
		URL:       "https://" + address,
		TokenFile: agent.FeedTokenFile,
		CA:        agent.Env[podconfig.EnvCA],
		Log:       slog.New(slog.DiscardHandler),
	})
}

func (f *fixture) startSidecars() {
	f.installation.Apply(f, f.namespace, buildManifests(f.agentCount))

	var feedClients sync.WaitGroup
	f.Cleanup(feedClients.Wait)
	var startGroup errgroup.Group
	startGroup.SetLimit(8)
	for i := range f.agentCount * podsPerAgent {
		startGroup.Go(func() error {
			agent := f.installation.CreateDefaultAgent(f, f.namespace, fmt.Sprint("agent-", i/podsPerAgent))
			feedClient, err := newFeedClient(agent, f.manager.Feed)
			if err == nil {
				feedClients.Go(func() { _ = feedClient.Run(f.Context(), f.newSnapshotHandler()) })
			}
			return err
		})
	}
	testutil.RequireNoError(f, startGroup.Wait())
}

func (f *fixture) newSnapshotHandler() func(*feedapi.Snapshot) {
	var lastCounted *policyChange
	return func(snapshot *feedapi.Snapshot) {
		change := f.currentChange.Load()
		hasMarker := func(p v1alpha1.ToolPermission) bool {
			return p.Name == change.permission && p.Spec.Rules[0].Message == change.marker
		}
		if change == nil || change == lastCounted || !slices.ContainsFunc(snapshot.Objects.Permissions, hasMarker) {
			return
		}
		// In a cluster each sidecar compiles on its own node. Compiling for every sidecar here would measure only
		// this machine's cores.
		if change.permission != "shared" {
			policy.Compile(snapshot.Agent, snapshot.Objects)
		}
		lastCounted = change
		if change.remainingSidecars.Add(-1) == 0 {
			close(change.done)
		}
	}
}

// measureChange updates the named permission, and returns the time from the start of the write, including
// admission, until affectedSidecarCount sidecars have received it.
func (f *fixture) measureChange(name string, affectedSidecarCount int) time.Duration {
	change := &policyChange{permission: name, marker: time.Now().Format(time.RFC3339Nano), done: make(chan struct{})}
	change.remainingSidecars.Store(int64(affectedSidecarCount))
	f.currentChange.Store(change)
	permission := &v1alpha1.ToolPermission{}
	permission.Namespace = f.namespace
	permission.Name = name
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/rules/0/message", "value": %q}]`, change.marker)
	startTime := time.Now()
	err := f.installation.Client.Patch(f.Context(), permission, client.RawPatch(types.JSONPatchType, patch))
	testutil.RequireNoError(f, err)
	select {
	case <-change.done:
	case <-time.After(5 * time.Minute):
		f.Fatalf("%d sidecars did not receive the change within 5 minutes", change.remainingSidecars.Load())
	}
	elapsed := time.Since(startTime)
	// The next change arrives while the manager is still updating status for this one.
	time.Sleep(100 * time.Millisecond)
	return elapsed
}

func (f *fixture) waitUntil(condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(10 * time.Minute); !condition(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("the condition was not met within 10 minutes")
		}
	}
}

func (f *fixture) waitUntilAllPodsEnforce() {
	f.waitUntil(func() bool {
		// The sidecars' reports reach status after a delay.
		time.Sleep(2 * time.Second)
		var roles v1alpha1.AgentRoleList
		testutil.RequireNoError(f, f.installation.Client.List(f.Context(), &roles))
		return !slices.ContainsFunc(roles.Items, func(role v1alpha1.AgentRole) bool {
			return role.Status.EnforcingPods != podsPerAgent
		})
	})
}

func (f *fixture) getMetric(name string) float64 {
	value, err := f.manager.SumMetric(name)
	testutil.RequireNoError(f, err)
	return value
}

func (f *fixture) countWrites() float64 {
	writes, err := f.installation.CountWrites()
	testutil.RequireNoError(f, err)
	return writes
}

func (f *fixture) printMemory(phase string) {
	fmt.Printf("manager's memory %s: %.0f MiB resident", phase, f.getMetric("process_resident_memory_bytes")/(1<<20))
	// Only Linux keeps the peak.
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.manager.Process.Pid))
	if match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status); match != nil {
		peak, _ := strconv.Atoi(string(match[1]))
		fmt.Printf(", %d MiB at its peak", peak>>10)
	}
	fmt.Println(" (goal: under 1024)")
}

func formatPercentiles(durations []time.Duration) string {
	slices.Sort(durations)
	getPercentile := func(percent int) time.Duration {
		return durations[(len(durations)*percent+99)/100-1].Round(100 * time.Microsecond)
	}
	return fmt.Sprintf("median %v, p99 %v, worst %v of %d", getPercentile(50), getPercentile(99),
		getPercentile(100), len(durations))
}

const crmAudiences = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: audiences}
spec: {tokenAudiences: ["https://crm.example.com"]}
---`
