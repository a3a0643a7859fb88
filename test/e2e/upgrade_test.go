//go:build e2e

package e2e

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/hack/image"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// loadReleaseImages builds the last release's images, and returns the Helm flags that select them.
func loadReleaseImages(t *testing.T, releaseDirectory string) []string {
	t.Helper()
	arch, err := getNodeArchitecture()
	testutil.RequireNoError(t, err)
	imageRegistry := image.LocalRegistry
	if registry != "" {
		imageRegistry = registry
	}
	tag := "release-" + testenv.ReleaseCommit
	for _, name := range []string{"manager", "remit-ledger", "remit-proxy"} {
		program := image.Program{
			Name:      name,
			Package:   getImagePackage(name),
			Directory: releaseDirectory,
			Arch:      arch,
			KeepPaths: true,
		}
		builtImage, err := image.Build(context.Background(), program)
		if err == nil {
			err = publishImage(name, imageRegistry+"/"+name+":"+tag, builtImage)
		}
		testutil.RequireNoError(t, err)
	}
	return []string{"--set", "image.registry=" + imageRegistry, "--set", "image.tag=" + tag}
}

// listAuditRecords returns the namespace's records as one program's remit audit prints them, decoded.
func (n *namespace) listAuditRecords(remit string, flags ...string) (records []map[string]any, err error) {
	output, err := tryCommand("", remit, append([]string{"audit", "--namespace", n.name, "-o", "json"}, flags...)...)
	for line := range strings.Lines(output) {
		var record map[string]any
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, err
}

// waitForOutcomes waits until a session has exactly count result records with the outcome ok.
func (n *namespace) waitForOutcomes(remit, session string, count int) (records []map[string]any) {
	n.t.Helper()
	waitUntil(n.t, func() (err error) {
		if records, err = n.listAuditRecords(remit, "--session", session); err != nil {
			return err
		}
		actual := 0
		for _, record := range records {
			if record["outcome"] == "ok" {
				actual++
			}
		}
		if actual != count {
			return fmt.Errorf("session %s has %d results, expected %d", session, actual, count)
		}
		return nil
	})
	return records
}

// startReleasedCampus applies the release's own campus example, with a limit and a label that do not expire during
// the test.
func (n *namespace) startReleasedCampus(releaseDirectory string) {
	n.t.Helper()
	replacer := strings.NewReplacer(
		"window: 1m", "window: 24h",
		"  - name: search_courses\n", "  - name: search_courses\n    sessionLabels: [searched]\n",
		"  - tools: [get_roster]\n", "  - tools: [get_roster]\n    when: \"!('searched' in session.labels)\"\n",
		".campus.svc", ".$NAMESPACE.svc",
	)
	for _, file := range []string{"credentials.yaml", "policy.yaml", "workloads.yaml"} {
		manifest, err := os.ReadFile(filepath.Join(releaseDirectory, "examples/campus", file))
		testutil.RequireNoError(n.t, err)
		n.apply(replacer.Replace(string(manifest)))
	}
	n.waitForCondition("Available", "deployments", "--all")
	n.waitForResponse(instructor, "get_roster", `{"course_id": "CS240"}`, "allowed: ", "s1003")
}

func TestUpgradeFromTheLastReleaseLosesNothing(t *testing.T) {
	const (
		search       = `{"query": "algebra"}`
		roster       = `{"course_id": "CS240"}`
		cancellation = `{"student_id": "s1002", "course_id": "MA110"}`
		spooledCount = 10
	)
	release := testenv.ExtractRelease(t)
	releasedRemit := testenv.BuildRelease(t, "./cmd/remit")
	remit := testenv.BuildProgram(t, "./cmd/remit")
	installRelease := append([]string{
		"upgrade", "--install", "toolremit", filepath.Join(release, "charts/toolremit"),
		"--namespace", systemNamespace, "--create-namespace", "--timeout", waitTimeout.String(),
	}, loadReleaseImages(t, release)...)
	resetInstallAfterTest(t)
	purgeInstallation(t)
	runCommand(t, "", "helm", append(installRelease, "--wait")...)
	n := createNamespace(t)
	n.startReleasedCampus(release)
	callTool := func(user, session, tool, arguments string) string {
		return n.runAssistant(user, "--session", session, "call", tool, arguments)
	}
	getSpecs := func() string {
		return n.runKubectl("get", "toolservers,toolpermissions,agentroles", "-o",
			`jsonpath={range .items[*]}{.metadata.uid} {.metadata.generation} {.spec}{"\n"}{end}`)
	}

	// The release stores two of a limit's three calls, a session label and an approval.
	for range 2 {
		requireContains(t, callTool(student, "stored", "search_courses", search), "allowed: ")
	}
	requireContains(t, callTool(instructor, "stored", "search_courses", search), "allowed: ")
	requireContains(t, callTool(admin, "held", "cancel_enrollment", cancellation), "refused (ConfirmationRequired)")
	var approval string
	waitUntil(t, func() error {
		approval = n.runKubectl("get", "toolapprovals", "-o", "name")
		return checkContains(approval, "toolapproval")
	})
	n.runKubectl("patch", approval, "--type", "merge", "--patch", `{"spec": {"decision": "Approved"}}`)
	n.waitForCondition("Ready", approval)
	storedRecords := n.waitForOutcomes(releasedRemit, "stored", 3)
	storedSpecs := getSpecs()

	// While the ledger is paused, the released sidecar keeps the records of reads in its spool.
	runCommand(t, "", "helm", append(installRelease, "--set", "ledger.paused=true")...)
	waitUntil(t, func() error {
		log, _ := getSystemNamespace(t).tryKubectl("", "logs", "deployment/toolremit-ledger")
		return checkContains(log, "paused")
	})
	for range spooledCount {
		requireContains(t, callTool(student, "spooled", "get_enrollments", `{}`), "allowed: ")
	}

	upgradeChart(t)
	waitForPodCount(t, "manager", 2)
	n.waitForOutcomes(remit, "spooled", spooledCount)
	testutil.AssertEqual(t, "audit records after the upgrade", storedRecords, n.waitForOutcomes(remit, "stored", 3))
	testutil.AssertEqual(t, "objects after the upgrade", storedSpecs, getSpecs())
	n.waitForCondition("Ready", "toolservers,toolpermissions,agentroles", "--all")

	// The released sidecar gets updates from the new manager, and uses the new ledger.
	n.runKubectl("delete", "toolpermission/read-own-enrollments")
	n.waitForResponse(student, "get_enrollments", `{}`, "refused (ToolNotAllowed)")
	requireContains(t, callTool(instructor, "stored", "get_roster", roster), "refused (ResourceNotAllowed)")
	requireContains(t, callTool(admin, "held", "cancel_enrollment", cancellation), "allowed: ")

	// The current sidecar that replaces it enforces the same stored state.
	n.runKubectl("delete", "pods", "--selector", "app=assistant", timeoutFlag)
	n.waitForResponse(instructor, "get_roster", roster, "allowed: ")
	requireContains(t, n.runKubectl("get", "pods", "--selector", "app=assistant",
		"-o", "jsonpath={.items[*].spec.initContainers[*].image}"),
		loadImage(t, "remit-proxy"))
	requireContains(t, callTool(instructor, "stored", "get_roster", roster), "refused (ResourceNotAllowed)")
	requireContains(t, callTool(admin, "held", "cancel_enrollment", cancellation), "refused (ConfirmationRequired)")
	requireContains(t, callTool(student, "new", "search_courses", search), "allowed: ")
	requireContains(t, callTool(student, "new", "search_courses", search), "refused (RateLimited)")
	runCommand(t, "", remit, "audit", "verify", "--namespace", n.name)
}
