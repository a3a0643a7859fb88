package cli

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/replay"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const crmCatalog = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec:
  protocol: Local
  tools:
  - {name: get_lead, action: read,
     inputSchema: {type: object, properties: {site_id: {type: string}, lead_id: {type: string}}}}
  - {name: browse, action: read}
  - {name: notify, action: write}
  - {name: purge, action: delete}
`

func buildCRMPolicy(rules string) string {
	return crmCatalog + `---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: sales}
spec: {serviceAccounts: [bot], user: {trustHeader: true}, permissions: [crm],
  limits: [{calls: 1, window: 1h, tools: [browse]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: crm}
spec: {server: crm, rules: [` + rules + "]}\n"
}

var (
	wideCRM  = buildCRMPolicy(`{tools: ["*"], actions: [read, write, delete], confirm: None}`)
	salesBot = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}
)

func checkCall(s *sidecartest.Sidecar, tenant, tool, arguments string) (allowed bool) {
	_, body := s.Do(http.MethodPost, "/v1/check",
		fmt.Sprintf(`{"server":"crm","tool":%q,"arguments":%s}`, tool, arguments),
		"Remit-User", fmt.Sprintf(`{"sub":"user-%s","site_id":"site-%[1]s"}`, tenant), "Remit-Session", "chat-1")
	return strings.Contains(body, `"allowed":true`)
}

// recordSidecarTrail has a real sidecar record five calls that run, and three that do not.
func recordSidecarTrail(t *testing.T) (*sidecartest.Sidecar, string) {
	t.Helper()
	s := sidecartest.StartAs(t, salesBot, wideCRM)
	checkCall(s, "a", "get_lead", `{"site_id":"site-a","lead_id":"l1"}`)
	checkCall(s, "b", "get_lead", `{"site_id":"site-b","lead_id":"l2\u001b[2J"}`)
	checkCall(s, "a", "browse", `{}`)
	checkCall(s, "a", "notify", `{}`)
	checkCall(s, "b", "notify", `{}`)
	checkCall(s, "a", "browse", `{}`)
	checkCall(s, "a", "notify", `{"loud":true}`)
	checkCall(s, "a", "notify", `[]`)
	var trail []byte
	for _, record := range s.Records() {
		trail = append(record.Append(trail), '\n')
	}
	return s, string(trail)
}

func TestLearnedPolicyIsEnforcedBySidecar(t *testing.T) {
	s, trail := recordSidecarTrail(t)
	for name, initial := range map[string]string{"a wide policy": wideCRM, "a catalog": crmCatalog} {
		t.Run(name, func(t *testing.T) {
			tests := filepath.Join(t.TempDir(), "tests.yaml")
			o := runRemit(t, trail, "learn", "-f", writeTempFile(t, "policy.yaml", initial), "--tests", tests,
				"--keep-unconfirmed-writes").
				expect(t, ExitOK, "5 calls learned from", "bind: user.site_id")
			unused := regexp.MustCompile(`sales +crm +purge +delete`).MatchString(o.stderr)
			if unused != (initial == wideCRM) {
				t.Errorf("unused grants:\n%s\nexpected unused grants to be reported: %t", o.stderr, initial == wideCRM)
			}
			learned := writeTempFile(t, "learned.yaml", o.stdout)
			if initial == wideCRM {
				runRemit(t, initial, "diff", "-", learned).expect(t, ExitOK, "is now only read through sales/crm")
			}
			runRemit(t, "", "lint", "--strict", learned).expect(t, ExitOK)
			runRemit(t, "", "test", tests, "-f", learned, "--verbose", "--fail-on-unreached").
				expect(t, ExitOK, "get_lead with another site_id", "purge was never used")
			runRemit(t, trail, "replay", "-f", learned).expect(t, ExitOK, "7 calls replayed", " 0 narrower")
			runRemit(t, trail, "learn", "-f", learned, "--tests", tests).expect(t, ExitError, "needs a new file")

			s.Apply(o.stdout)
			if !checkCall(s, "c", "get_lead", `{"site_id":"site-c","lead_id":"l9"}`) {
				t.Error("get_lead on a new tenant's own lead was denied, expected it to be allowed")
			}
			if checkCall(s, "a", "get_lead", `{"site_id":"site-b","lead_id":"l2"}`) ||
				checkCall(s, "a", "purge", `{}`) {
				t.Error("get_lead with another tenant's site_id, or purge, was allowed, expected both to be denied")
			}
		})
	}
}

// summarizeGroups returns the groups of summary without the fields that are the same in all tests, or random.
func summarizeGroups(summary replay.Summary) (groups []replay.Group) {
	for _, group := range summary.Groups {
		groups = append(groups, newGroup(group.Calls, group.Tool, group.Before, group.After, group.Reason))
	}
	return groups
}

func newGroup(calls int, tool, before, after string, reason policy.Reason) replay.Group {
	return replay.Group{Calls: calls, Tool: tool, Before: before, After: after, Reason: reason}
}

func TestReplayFindsEachKindOfChange(t *testing.T) {
	_, trail := recordSidecarTrail(t)
	runRemit(t, "\ufeff"+strings.ReplaceAll(trail, "\n", "\r\n\r\n"), "replay",
		"-f", writeTempFile(t, "same.yaml", wideCRM), "--fail-on-change").
		expect(t, ExitOK, "7 calls replayed: 7 unchanged", "1 record skipped")

	// The label is new, so only the replay can know that user-a's session would have had it.
	proposed := writeTempFile(t, "proposed.yaml", strings.Replace(buildCRMPolicy(`
  {tools: [get_lead], actions: [read], when: "args.site_id == 'site-a'"},
  {tools: [browse], actions: [read]},
  {tools: [notify], actions: [write], confirm: None, when: "!('untrusted' in session.labels)"},
  {tools: [notify], actions: [write], confirm: User, arguments: {loud: {optional: true}}}`), "name: browse,",
		"name: browse, sessionLabels: [untrusted],", 1))
	summary := decodeStdout[replay.Summary](t,
		runRemit(t, trail, "replay", "-f", proposed, "-o", "json", "--fail-on-change").expect(t, ExitNo))
	testutil.AssertEqual(t, "groups", []replay.Group{
		newGroup(1, "get_lead", "allow", "deny", "ResourceNotAllowed"),
		newGroup(1, "notify", "allow", "hold", ""),
		newGroup(1, "notify", "deny", "hold", "InvalidArguments"),
	}, summarizeGroups(summary))
	testutil.AssertEqual(t, "narrower calls", 2, summary.Narrower)
	testutil.AssertEqual(t, "wider calls", 1, summary.Wider)
	result := runRemit(t, "", "replay", "-f", proposed, "--calls", writeTempFile(t, "audit.jsonl", trail))
	result.expect(t, ExitOK, `l2\u001b[2J`, "allow -> deny")
	if strings.Contains(result.stdout, "\x1b") {
		t.Error("the output has an escape character, expected none")
	}
}

func TestReplayCountsLimits(t *testing.T) {
	_, recorded := recordSidecarTrail(t)
	// Each call of notify is its time, its decision and the id of its hold.
	buildTrail := func(calls ...string) (text string) {
		for _, call := range calls {
			parts := append(strings.Fields(call), "")
			text += fmt.Sprintf(`{"type":"decision","time":"2026-01-05T12:%sZ","agent":"sales/bot",`+
				`"user":"user-a","server":"crm","tool":"notify",`+
				`"decision":%q,"confirmation":%q}`+"\n", parts[0], parts[1], parts[2])
		}
		return text
	}
	const limit, perMinute = "{calls: 1, window: 1h, tools: [browse]}", "{calls: 1, window: 1m}"
	for name, c := range map[string]struct {
		trail, limits, confirm string
		expected               []replay.Group
	}{
		"a new limit": {
			trail:    recorded,
			limits:   limit + ", {calls: 1, window: 1h, tools: [notify]}",
			confirm:  "None",
			expected: []replay.Group{newGroup(1, "notify", "allow", "deny", "RateLimited")},
		},
		"a limit per user": {
			trail:   recorded,
			limits:  limit + ", {calls: 1, window: 1h, per: User, tools: [notify]}",
			confirm: "None",
		},
		"a raised limit": {
			trail:    recorded,
			limits:   "{calls: 2, window: 1h, tools: [browse]}",
			confirm:  "None",
			expected: []replay.Group{newGroup(1, "browse", "deny", "allow", "RateLimited")},
		},
		"a sliding window": {
			trail:    buildTrail("00:00 allow", "00:59 allow", "01:01 allow"),
			limits:   perMinute,
			confirm:  "None",
			expected: []replay.Group{newGroup(1, "notify", "allow", "deny", "RateLimited")},
		},
		"confirmed calls": {
			trail:    buildTrail("00:00 hold h1", "00:01 allow h1", "00:02 hold h2", "00:03 allow h2"),
			limits:   perMinute,
			confirm:  "User",
			expected: []replay.Group{newGroup(1, "notify", "hold", "deny", "RateLimited")},
		},
		"confirmation removed": {
			trail:    buildTrail("00:00 hold h1", "00:01 hold h1", "00:02 allow h1"),
			limits:   perMinute,
			confirm:  "None",
			expected: []replay.Group{newGroup(3, "notify", "hold", "allow", "")},
		},
	} {
		replacer := strings.NewReplacer(limit, c.limits, "confirm: None", "confirm: "+c.confirm)
		proposed := writeTempFile(t, "proposed.yaml", replacer.Replace(wideCRM))
		result := runRemit(t, c.trail, "replay", "-f", proposed, "-o", "json").expect(t, ExitOK)
		testutil.AssertEqual(t, name, c.expected, summarizeGroups(decodeStdout[replay.Summary](t, result)))
	}
	limited := writeTempFile(t, "limited.yaml", strings.Replace(wideCRM, limit, perMinute, 1))
	runRemit(t, buildTrail("30:00 allow", "00:00 allow"), "replay", "-f", limited).
		expect(t, ExitError, "stdin:2:", "oldest first")
}

func TestReplayDistinguishesHeaderFromToken(t *testing.T) {
	_, trail := recordSidecarTrail(t)
	jwtPolicy := writeTempFile(t, "jwt.yaml",
		strings.Replace(wideCRM, "trustHeader: true", `jwt: {issuer: "https://id.example", audiences: [crm]}`, 1))
	runRemit(t, trail, "replay", "-f", jwtPolicy, "--fail-on-change").expect(t, ExitNo, "Unauthenticated", "5 narrower")
	verifiedTrail := strings.ReplaceAll(trail, `"claims":{`, `"verified":true,"claims":{`)
	runRemit(t, verifiedTrail, "replay", "-f", jwtPolicy, "--fail-on-change").expect(t, ExitOK)
}

func TestReplayDecidesNonToolCalls(t *testing.T) {
	var calls []string
	for _, call := range []string{
		`"kind":"resource","tool":"resources/read","arguments":{"uri":"doc://a/1"}`,
		`"kind":"prompt","tool":"prompts/get","arguments":{"name":"draft","arguments":{}}`,
		`"kind":"feature","tool":"roots/list"`,
	} {
		calls = append(calls,
			`{"type":"decision","decision":"allow","agent":"sales/bot","user":"user-a","server":"crm",`+call+"}")
	}
	trail := strings.Join(calls, "\n")
	text := strings.NewReplacer("protocol: Local", "protocol: MCP\n  url: https://crm.example",
		"{server: crm,", `{server: crm, mcp: {resources: ["doc://a/**"], prompts: [draft], features: [Roots]},`).
		Replace(wideCRM)
	runRemit(t, trail, "replay", "-f", writeTempFile(t, "same.yaml", text)).expect(t, ExitOK, "3 unchanged")
	runRemit(t, trail, "replay", "-f", writeTempFile(t, "less.yaml", strings.Replace(text, "doc://a", "doc://b", 1))).
		expect(t, ExitOK, "1 narrower")
}

func TestProviderExecutedCallIsReplayedWithoutArguments(t *testing.T) {
	const trail = `{"type":"decision","decision":"allow","agent":"sales/bot","user":"user-a","server":"crm",` +
		`"tool":"notify","arguments":{"query":"q"}}`
	path := writeTempFile(t, "policy.yaml",
		strings.Replace(wideCRM, "protocol: Local", "protocol: OpenAI\n  url: https://llm.example", 1))
	learned := writeTempFile(t, "learned.yaml", runRemit(t, trail, "learn", "-f", path, "--keep-unconfirmed-writes").
		expect(t, ExitOK).stdout)
	runRemit(t, trail, "replay", "-f", learned, "--fail-on-change").expect(t, ExitOK)
	runRemit(t, "", "can-i", "notify", "--user", "user-a", "-f", learned).expect(t, ExitOK)
}

func TestLearnKeepsTheNamespacesThatHadNoCalls(t *testing.T) {
	_, trail := recordSidecarTrail(t)
	other := strings.ReplaceAll(wideCRM, "metadata: {", "metadata: {namespace: support, ")
	learned := runRemit(t, trail, "learn", "-f", writeTempFile(t, "policy.yaml", wideCRM+"---"+other)).
		expect(t, ExitOK).stdout
	runRemit(t, learned, "who-can", "purge", "-f", "-").expect(t, ExitOK, "support/bot")
}

func TestInvalidTrailsAreErrors(t *testing.T) {
	_, trail := recordSidecarTrail(t)
	path := writeTempFile(t, "policy.yaml", wideCRM)
	runRemit(t, trail+`{"type":"deci`, "replay", "-f", path).expect(t, ExitError, "stdin:9: expected one audit record")
	runRemit(t, trail+`{"type":"Decision"}`, "replay", "-f", path).expect(t, ExitError, "stdin:9:", `"Decision"`)
	runRemit(t, `{"level":"INFO"}`, "learn", "-f", path).expect(t, ExitError, "stdin:1:")
	runRemit(t, "", "learn", "-f", path).expect(t, ExitError, "found no record of a call")
	runRemit(t, "", "replay", "-f", path, "--fail-on-change").expect(t, ExitError, "found no record of a call")
	unavailable := `{"type":"decision","decision":"deny","reason":"Unavailable"}`
	runRemit(t, unavailable, "learn", "-f", path).expect(t, ExitError, "nothing to learn from")
	runRemit(t, unavailable, "replay", "-f", path).expect(t, ExitError, "nothing to replay")
	runRemit(t, "", "replay", "-f", "-").expect(t, ExitError, "not both")
	runRemit(t, strings.ReplaceAll(trail, `"server":"crm"`, `"server":"erp"`), "learn",
		"-f", writeTempFile(t, "c.yaml", crmCatalog)).expect(t, ExitError, `no ToolServer "erp"`)
}
