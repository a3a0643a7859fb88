package bench

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// buildManifests returns a policy with one tool for each rule, and 50 rules in each permission. Each call is
// checked against a schema, a bind and a CEL condition, and gets an issued credential.
func buildManifests(upstream string, ruleCount int, roleFields string) string {
	var tools, permissionManifests strings.Builder
	var permissionNames []string
	for i := range ruleCount {
		if i%50 == 0 {
			permissionNames = append(permissionNames, fmt.Sprint("leads-", i))
			fmt.Fprintf(&permissionManifests, `
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: leads-%d}
spec:
  server: crm
  rules:`, i)
		}
		fmt.Fprintf(&tools, `
  - name: tool_%d
    action: read
    inputSchema:
      type: object
      required: [site_id, query]
      properties: {site_id: {type: string}, days: {type: integer}, query: {type: string, maxLength: %d}}`, i, 200+i)
		fmt.Fprintf(&permissionManifests, `
  - tools: [tool_%d]
    actions: [read]
    arguments: {site_id: {bind: user.site_id}, days: {schema: {minimum: 1, maximum: 365}}}
    when: "user.role == 'staff' && args.days < %d"`, i, 400+i)
	}
	return fmt.Sprintf(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec:
  protocol: MCP
  url: http://%s/mcp
  tools: %s%s
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [bot], permissions: [%s], user: {trustHeader: true}, %s}`,
		upstream, &tools, &permissionManifests, strings.Join(permissionNames, ", "), roleFields)
}

// fixture reserves core 1 for the proxy under test. The load generator, the upstream and the ledger share core 0.
type fixture struct {
	*testenv.ControlPlane
	ledger      *testenv.Ledger
	bareProgram string
}

func startFixture(t testing.TB) *fixture {
	if _, err := exec.LookPath("taskset"); err != nil || runtime.NumCPU() < 2 {
		t.Skip("needs taskset and two cores")
	}
	f := &fixture{ControlPlane: testenv.StartControlPlane(t), bareProgram: testenv.BuildProgram(t, "./test/bench/bare")}
	f.ledger = f.StartLedger(t, t.TempDir(), "--quota-drops-oldest")
	for _, pid := range []int{os.Getpid(), f.ledger.Process.Process.Pid} {
		taskset := exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", "0", strconv.Itoa(pid))
		testutil.RequireNoError(t, taskset.Run())
	}
	runtime.GOMAXPROCS(1)
	return f
}

// runWithLedgerSuspended suspends the ledger while action runs. Records accumulate in the sidecar's spool
// meanwhile.
func (f *fixture) runWithLedgerSuspended(t testing.TB, action func()) {
	process := f.ledger.Process.Process
	testutil.RequireNoError(t, process.Signal(syscall.SIGSTOP))
	defer func() { testutil.RequireNoError(t, process.Signal(syscall.SIGCONT)) }()
	action()
}

var pinToProxyCore = []string{"taskset", "--cpu-list", "1"}

type proxy struct {
	t       testing.TB
	address string
	process *testenv.Process
}

func (f *fixture) startBareProxy(t testing.TB, upstream string) proxy {
	address := testenv.FindFreeAddress(t)
	process := testenv.StartProcess(t, nil, append(pinToProxyCore, f.bareProgram, address, upstream)...)
	testenv.WaitUntil(t, func() error {
		response, err := http.Post("http://"+address, "", nil)
		if err == nil {
			response.Body.Close()
		}
		return err
	})
	return proxy{t: t, address: address, process: process}
}

func (f *fixture) startSidecar(t testing.TB, manifests string) proxy {
	return f.startSidecarWithEnv(t, manifests, nil)
}

func (f *fixture) startSidecarWithEnv(t testing.TB, manifests string, env map[string]string) proxy {
	namespace := f.CreateNamespace(t)
	f.Apply(t, namespace, manifests)
	output, err := f.RunKubectl("", "wait", "-n", namespace, "agentrole/staff", "--for=condition=Ready")
	if err != nil {
		t.Fatal(output, err)
	}
	agent := f.CreateDefaultAgent(t, namespace, "bot")
	agent.Env[podconfig.EnvLedgerURL] = "https://" + f.ledger.Address
	maps.Copy(agent.Env, env)
	sidecar := f.StartSidecar(t, agent, pinToProxyCore...)
	return proxy{t: t, address: strings.TrimPrefix(sidecar.URL, "http://"), process: sidecar.Process}
}

func (p proxy) parseNumber(text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		p.t.Fatalf("no %s in %.200s", pattern, text)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	testutil.RequireNoError(p.t, err)
	return value
}

func (p proxy) getMemoryMiB(name string) float64 { return p.process.ReadMemoryMiB(p.t, name) }

// getCPUTime returns the CPU time that all of the proxy's threads have used.
func (p proxy) getCPUTime() (total time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.process.Process.Pid))
	for _, file := range files {
		if stat, err := os.ReadFile(file); err == nil {
			total += time.Duration(p.parseNumber(string(stat), `^(\d+)`))
		}
	}
	return total
}

// waitUntilSpoolIsEmpty waits until the ledger has all of a sidecar's records.
func (p proxy) waitUntilSpoolIsEmpty() {
	for {
		time.Sleep(250 * time.Millisecond)
		metrics, err := testenv.GetBody("http://" + p.address + "/metrics")
		testutil.RequireNoError(p.t, err)
		if p.parseNumber(metrics, `(?m)^toolremit_spool_backlog_bytes (\S+)`) == 0 {
			return
		}
	}
}
