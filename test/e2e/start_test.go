//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
)

var startCount = flag.Int("starts", 0, "number of pods of each kind that TestPodStartTime measures; 0 skips it")

// The node's clock must be this machine's.
func TestPodStartTime(t *testing.T) {
	if *startCount == 0 {
		t.Skip("this measurement runs only with -starts")
	}
	const probe = "image: localhost/toolremit/e2e-probe:dev, imagePullPolicy: IfNotPresent"
	n := newNamespace(t)
	for kindIndex, kind := range []struct{ name, labels, initContainers string }{
		{name: "plain pod"},
		{
			name: "with an init container and a sidecar that do nothing",
			initContainers: "{name: init, args: [euid], " + probe + "}, " +
				"{name: idle, args: [wait], restartPolicy: Always, " + probe + "}",
		},
		{name: "agent", labels: `toolremit.dev/agent: "true"`},
	} {
		var durations []time.Duration
		for i := range *startCount {
			pod := fmt.Sprintf("pod-%d-%d", kindIndex, i)
			manifest := loadManifestImages(t, fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}},
  spec: {restartPolicy: Never, initContainers: [%s], containers: [{name: main, args: [euid], %s}]}}`,
				pod, kind.labels, kind.initContainers, probe))
			startTime := time.Now()
			runCommand(t, manifest, "kubectl", "create", "--namespace", n.name, "--filename", "-")
			n.runKubectl("wait", "pod/"+pod, "--for=jsonpath={.status.phase}=Succeeded", timeoutFlag)
			timestamp, _, _ := strings.Cut(n.runKubectl("logs", pod, "--container", "main", "--timestamps"), " ")
			firstLogTime, err := time.Parse(time.RFC3339Nano, timestamp)
			testutil.RequireNoError(t, err)
			durations = append(durations, firstLogTime.Sub(startTime).Round(10*time.Millisecond))
		}
		slices.Sort(durations)
		t.Logf("%s: median %s of %v", kind.name, durations[len(durations)/2], durations)
	}
}
