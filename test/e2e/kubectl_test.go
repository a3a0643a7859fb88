//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"toolremit.dev/toolremit/internal/testutil"
)

// waitTimeout is long because the nodes may share two cores with the tests.
const waitTimeout = 4 * time.Minute

var timeoutFlag = "--timeout=" + waitTimeout.String()

// tryCommand runs a program and returns its trimmed output. The error includes the program's stderr.
func tryCommand(stdin, program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	command.Stdin = strings.NewReader(stdin)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func runCommand(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	output, err := tryCommand(stdin, program, args...)
	testutil.RequireNoError(t, err)
	return output
}

func runKubectl(t *testing.T, args ...string) string {
	t.Helper()
	return runCommand(t, "", "kubectl", args...)
}

// waitUntil waits until check returns nil.
func waitUntil(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// checkContains returns an error unless text contains all substrings.
func checkContains(text string, substrings ...string) error {
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			return fmt.Errorf("expected %q in:\n%s", substring, text)
		}
	}
	return nil
}

func requireContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	testutil.RequireNoError(t, checkContains(text, substrings...))
}

// logNamespaceState logs the objects, warning events and container logs of the named namespace, to diagnose a
// failure.
func logNamespaceState(t *testing.T, name string) {
	t.Helper()
	logKubectl := func(args ...string) {
		output, err := tryCommand("", "kubectl", append([]string{"--namespace", name}, args...)...)
		t.Logf("kubectl -n %s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	logKubectl("get", "pods,toolremit")
	logKubectl("events", "--types", "Warning")
	logKubectl("logs", "--selector", "!none", "--all-containers", "--prefix", "--ignore-errors", "--tail", "20")
}

// namespace is one test's own namespace.
type namespace struct {
	t    *testing.T
	name string
}

// newNamespace makes sure that the chart is installed, and creates a namespace with labels such as "a=b".
func newNamespace(t *testing.T, labels ...string) *namespace {
	t.Helper()
	requireChart(t)
	return createNamespace(t, labels...)
}

func createNamespace(t *testing.T, labels ...string) *namespace {
	t.Helper()
	n := &namespace{t: t, name: "e2e-" + rand.String(6)}
	runKubectl(t, "create", "namespace", n.name)
	t.Cleanup(func() {
		if t.Failed() {
			logNamespaceState(t, n.name)
			logNamespaceState(t, systemNamespace)
		}
		runKubectl(t, "delete", "namespace", n.name, "--ignore-not-found", "--wait=false")
	})
	if len(labels) > 0 {
		runKubectl(t, append([]string{"label", "namespace", n.name}, labels...)...)
	}
	n.runKubectl("wait", "serviceaccount/default", "--for=create", timeoutFlag)
	return n
}

func (n *namespace) tryKubectl(stdin string, args ...string) (string, error) {
	return tryCommand(stdin, "kubectl", append([]string{"--namespace", n.name}, args...)...)
}

func (n *namespace) runKubectl(args ...string) string {
	n.t.Helper()
	return runKubectl(n.t, append([]string{"--namespace", n.name}, args...)...)
}

// tryApply applies a manifest in which $NAMESPACE is replaced with this namespace, and loads its images.
func (n *namespace) tryApply(manifest string) error {
	n.t.Helper()
	manifest = loadManifestImages(n.t, strings.ReplaceAll(manifest, "$NAMESPACE", n.name))
	_, err := n.tryKubectl(manifest, "apply", "--filename", "-")
	return err
}

func (n *namespace) apply(manifest string) {
	n.t.Helper()
	testutil.RequireNoError(n.t, n.tryApply(manifest))
}

// waitForCondition waits for a condition, such as Ready, of objects such as pod/agent.
func (n *namespace) waitForCondition(condition string, objects ...string) {
	n.t.Helper()
	n.runKubectl(append([]string{"wait", "--for=condition=" + condition, timeoutFlag}, objects...)...)
}

// execInPod runs a command in the first container of a pod, such as pod/agent or deployment/assistant.
func (n *namespace) execInPod(pod string, command ...string) string {
	n.t.Helper()
	return n.runKubectl(append([]string{"exec", pod, "--"}, command...)...)
}
