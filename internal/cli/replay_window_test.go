package cli

import (
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestReplayDoesNotInferCountsFromBeforeTheTrail(t *testing.T) {
	_, complete := recordSidecarTrail(t)
	// The first three calls include the one that exhausted the limit on browse.
	partial := strings.Join(strings.Split(complete, "\n")[3:], "\n")
	unchanged := writeTempFile(t, "unchanged.yaml", wideCRM)
	runRemit(t, partial, "replay", "-f", unchanged, "--fail-on-change").
		expect(t, ExitOK, "3 calls replayed: 3 unchanged, 0 narrower, 0 wider", "1 call undetermined")
	higherLimitPath := writeTempFile(t, "raised.yaml", strings.Replace(wideCRM, "calls: 1", "calls: 2", 1))
	runRemit(t, partial, "replay", "-f", higherLimitPath, "--fail-on-change").expect(t, ExitNo, "1 wider",
		"1 call allowed on a partial count")
}

func TestReplayDoesNotCountUndeterminedCalls(t *testing.T) {
	_, complete := recordSidecarTrail(t)
	denied := testutil.Must(audit.Parse([]byte(strings.Split(complete, "\n")[5])))(t)
	testutil.AssertEqual(t, "reason of the first record", string(policy.RateLimited), denied.Reason)
	// The call that exhausted the limit precedes the trail, and has left the window 30 minutes later.
	allowed := *denied
	allowed.Call = "later"
	allowed.Time = denied.Time.Add(30 * time.Minute)
	allowed.Decision = audit.Allow
	allowed.Reason = ""
	allowed.Cause = ""
	allowed.Limit = nil
	allowed.Message = ""
	records := string(denied.Append(nil)) + "\n" + string(allowed.Append(nil))
	runRemit(t, records, "replay", "-f", writeTempFile(t, "unchanged.yaml", wideCRM), "--fail-on-change").
		expect(t, ExitOK, "1 call replayed: 1 unchanged", "1 call undetermined")
}

func TestReplayDoesNotLabelTheSessionOfAnUndeterminedCall(t *testing.T) {
	manifests := writeTempFile(t, "labels.yaml", `apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: web, namespace: sales}
spec:
  protocol: Local
  tools: [{name: browse, action: read, sessionLabels: [untrusted]}, {name: search, action: read}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: web, namespace: sales}
spec:
  server: web
  rules:
  - {tools: [browse], actions: [read]}
  - {tools: [search], actions: [read], when: "!('untrusted' in session.labels)"}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bot, namespace: sales}
spec:
  serviceAccounts: [bot]
  permissions: [web]
  limits: [{calls: 1, window: 1h, tools: [browse]}]
`)
	const recordPrefix = `{"type":"decision","time":"2027-01-04T09:00:00Z","agent":"sales/bot","session":"chat-1",` +
		`"server":"web","action":"read","arguments":{},`
	records := recordPrefix + `"call":"1","tool":"browse","decision":"deny","reason":"RateLimited","cause":"Limit",` +
		`"limit":{"calls":1,"windowMs":3600000,"per":"per agent"}}` + "\n" +
		recordPrefix + `"call":"2","tool":"search","decision":"allow"}`
	runRemit(t, records, "replay", "-f", manifests, "--fail-on-change").
		expect(t, ExitOK, "1 call replayed: 1 unchanged", "1 call undetermined")
}
