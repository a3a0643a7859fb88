package diff_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const baseManifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec:
  protocol: MCP
  url: http://crm.default.svc/mcp
  tools:
  - {name: get_lead, action: read, inputSchema: {properties: {site: {}, days: {}, file: {}, q: {}}}}
  - {name: web, action: read, sessionLabels: [untrusted]}
  - {name: mail, description: Sends., inputSchema: {properties: {to: {}}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: own}
spec:
  server: crm
  credential: {secret: {name: crm, key: read}}
  mcp: {resources: ["crm://docs/**"], prompts: ["draft_*"]}
  rules:
  - tools: ["get_*"]
    actions: [read]
    arguments:
      site: {bind: user.site}
      days: {schema: {maximum: 365}}
      file: {paths: [/a/**], except: ["**/.env"]}
    redact: {fields: [ssn]}
  - {tools: [web], actions: [read]}
  - {tools: [mail], actions: [write], confirm: User, arguments: {to: {emails: ["*@example.com"]}},
     when: "!('untrusted' in session.labels)"}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: any}
spec: {server: crm, rules: [{tools: [get_lead], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [bot], user: {trustHeader: true, when: "user.role in ['staff', 'temp']"},
  permissions: [own], limits: [{calls: 5, window: 1m}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: admin}
spec: {serviceAccounts: [bot], user: {trustHeader: true, when: "user.role == 'admin'"}, permissions: [any]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: net}
spec: {serviceAccounts: [bot], egress: [{cidr: 10.0.8.0/24, port: 5432}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: prod}
spec:
  namespaceSelector: {matchLabels: {env: prod}}
  origins: ["http://*.*.svc", "tcp://10.0.*.*:5432"]
  rules: [{when: "tool == 'purge'", effect: Deny}]
---
apiVersion: v1
kind: Namespace
metadata: {name: default, labels: {team: a, env: prod}}
---
apiVersion: v1
kind: Secret
metadata: {name: crm, labels: {toolremit.dev/credential: "true"},
  annotations: {toolremit.dev/send-to: "http://crm.default.svc"}}
stringData: {read: hunter2}
`

func encodeJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func loadManifests(t testing.TB, text string) *manifest.Set {
	t.Helper()
	set := testutil.Must(manifest.Load([]string{manifest.Stdin}, strings.NewReader(text), "default"))(t)
	for _, problem := range set.FindProblems() {
		if problem.Severity == policy.Invalid {
			t.Fatal(problem)
		}
	}
	return set
}

func TestEachKindOfChange(t *testing.T) {
	before := loadManifests(t, baseManifests)
	// Each case is a text, what replaces it, and a part of the report.
	for direction, cases := range map[diff.Direction][][3]string{
		diff.Wider: {
			{
				"  - {name: web,",
				"  - {name: get_all, action: read, inputSchema: {additionalProperties: true}}\n  - {name: web,",
				"crm/get_all gains read through staff/own",
			},
			{"confirm: User", "confirm: None", "confirmation falls from User to None"},
			{"      site: {bind: user.site}\n", "", "site is no longer held to"},
			{"[ssn]", "[dob]", "no longer redacts ssn"},
			{"  server: crm\n", "  server: crm\n  mode: Audit\n", "mode Audit"},
			{"calls: 5", "calls: 6", "5 calls in 1m0s per Agent no longer holds"},
			{"window: 1m}", "window: 1m, tools: [mail]}", "no longer holds"},
			{"10.0.8.0/24", "10.0.0.0/16", "egress 10.0.0.0/16 port 5432"},
			{", sessionLabels: [untrusted]", "", "no longer labels the session untrusted"},
			{"effect: Deny", "effect: Confirm", "no longer sure to deny tool == 'purge'"},
			{`"http://*.*.svc", `, `"http://*.*.svc", "https://example.net", `, "allow only the origins"},
			{"team: a, env: prod", "team: a", "no longer selects the namespace"},
			{"team: a,", "toolremit.dev/egress: open,", "egress lock"},
			{`send-to: "http`, `send-to: "caller, http`, "may be sent to caller"},
			{"crm://docs/**", "**", "crm resource ** gains"},
			{
				"[bot], user: {trustHeader: true, when: \"user.role == ",
				"[bot, other], user: {trustHeader: true, when: \"user.role == ",
				"agent default/other server crm is now reached",
			},
		},
		diff.Unproven: {
			{"url: http://crm.default", "url: http://crm.other", "url changes"},
			{"key: read", "key: write", "the credential changes from Secret crm/read to Secret crm/write"},
			{"hunter2", "hunter3", "another value"},
			{"maximum: 365", "maximum: 366", "no longer has to fit"},
			{"[/a/**]", "[/ab/**]", "may now match /ab/**"},
			{"bind: user.site", "default: user.site", "no longer bound to user.site"},
			{"session.labels)", "session.labels) || true", "the condition changes"},
			{"'temp']", "'temp', 'guest']", "is now for"},
			{"{properties: {to: {}}}", "{properties: {to: {}, bcc: {}}}", "inputSchema changes"},
			{"[web], actions: [read]", "[web], actions: [read], arguments: {q: {}}", "may now be given q"},
			{"permissions: [any]", "permissions: [any, elsewhere]", "not among the files"},
		},
		diff.Narrower: {
			{"permissions: [own]", "permissions: [own], suspend: true", "loses write through staff/own"},
			{"confirm: User", "confirm: Approver", "confirmed by Approver"},
			{"maximum: 365", "minimum: 1, maximum: 30", "is now only"},
			{"[/a/**]", `["/a/b/*.txt"]`, "is now only"},
			{`"*@example.com"`, "user-1@example.com", "is now only"},
			{"session.labels)", "session.labels) && now.getHours() < 18", "is now only"},
			{"in ['staff', 'temp']", "== 'staff'", "is now only"},
			{
				"{tools: [get_lead], actions: [read]}",
				"{tools: [get_lead], actions: [read], arguments: {site: {bind: user.site}}}", "is now only",
			},
			{"calls: 5", "calls: 4", "now 4 calls"},
			{"10.0.8.0/24", "10.0.8.0/25", "may no longer be connected to"},
			{"{name: mail,", "{name: mail, sessionLabels: [sent],", "now labels the session sent"},
			{"effect: Deny}", `effect: Deny}, {when: "args.days > 9", effect: Confirm}`, "will confirm args.days > 9"},
			{"draft_*", "draft_mail", "crm prompt draft_* loses"},
		},
		diff.Neutral: {
			{"Sends.", "Sends mail.", "description"},
			{"  protocol: MCP\n", "  protocol: MCP\n  maxMessageBytes: 1048576\n", "maxMessageBytes changes"},
		},
	} {
		for _, c := range cases {
			text := strings.Replace(baseManifests, c[0], c[1], 1)
			report := diff.Compare(before, loadManifests(t, text))
			found := slices.ContainsFunc(report.Changes, func(change diff.Change) bool {
				return change.Direction == direction &&
					strings.Contains(change.Scope+" "+strings.Join(change.Subjects, " ")+" "+change.Detail, c[2])
			})
			widens := direction == diff.Wider || direction == diff.Unproven
			if !found || report.Widens != widens || strings.Contains(encodeJSON(report), "hunter") {
				t.Errorf("%q to %q: expected %s %q, actual %+v", c[0], c[1], direction, c[2], report)
			}
		}
	}
}

func TestRenamingAndReformattingChangeNothing(t *testing.T) {
	reformatted := strings.NewReplacer("{name: own}", "{name: mine}", "[own]", "[mine]", "{name: admin}",
		"{name: boss}",
		`"!('untrusted' in session.labels)"`, `'!( "untrusted"  in session.labels )'`, `["get_*"]`, "[get_lead]",
		"window: 1m", "window: 60s").Replace(baseManifests)
	if report := diff.Compare(loadManifests(t, baseManifests), loadManifests(t, reformatted)); len(report.Changes) > 0 {
		t.Errorf("actual %+v, expected no change", report.Changes)
	}
}

func TestSuspendingARoleRemovesNoLimit(t *testing.T) {
	const limitsRole = "---\n{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: caps}, spec: " +
		"{serviceAccounts: [bot], limits: [{calls: 1, window: 1h}], suspend: "
	active := loadManifests(t, baseManifests+"\n"+limitsRole+"false}}")
	suspended := loadManifests(t, baseManifests+"\n"+limitsRole+"true}}")
	if report := diff.Compare(active, suspended); len(report.Changes) > 0 {
		t.Errorf("suspending it: %+v; expected no changes", report.Changes)
	}
	if report := diff.Compare(suspended, loadManifests(t, baseManifests)); !report.Widens {
		t.Errorf("deleting it afterwards: %+v; expected a widening", report.Changes)
	}
}

func TestRemovingOverlappingRuleIsUnproven(t *testing.T) {
	overlapping := strings.Replace(baseManifests, "user.role == 'admin'", "user.admin", 1)
	report := diff.Compare(loadManifests(t, overlapping),
		loadManifests(t, strings.Replace(overlapping, `["get_*"]`, "[nothing]", 1)))
	if !report.Widens || !strings.Contains(encodeJSON(report), "staff/own redacted ssn") {
		t.Errorf("actual %+v, expected an unproven change", report)
	}
}

func TestChangeToUnreferencedPermissionIsUnproven(t *testing.T) {
	unreferenced := strings.Replace(baseManifests, "permissions: [any]", "permissions: []", 1)
	report := diff.Compare(loadManifests(t, unreferenced),
		loadManifests(t, strings.Replace(unreferenced, "[get_lead], actions: [read]", "[mail], actions: [write]", 1)))
	if !report.Widens || !strings.Contains(encodeJSON(report), "ToolPermission any") {
		t.Errorf("actual %+v, expected an unproven change", report)
	}
}

// A change to a field that diff does not compare would be reported as no change.
func TestEveryFieldIsCompared(t *testing.T) {
	for spec, knownFields := range map[reflect.Type]string{
		reflect.TypeFor[v1alpha1.ToolServerSpec](): "AllowedFields CABundle Delegate Headers Inspect " +
			"MaxMessageBytes Parameters Protocol Timeout Tools URL",
		reflect.TypeFor[v1alpha1.Tool](): "Action ActionFrom Description Digest HTTP " +
			"InputSchema Name SessionLabels",
		reflect.TypeFor[v1alpha1.ToolPermissionSpec](): "Credential Endpoints FrameworkTools MCP Mode Models " +
			"Limits Rules Server Validity",
		reflect.TypeFor[v1alpha1.MCPGrants]():  "Features Prompts Resources",
		reflect.TypeFor[v1alpha1.Rule]():       "Actions Arguments Confirm Message Redact Tools When",
		reflect.TypeFor[v1alpha1.Redact]():     "Fields Patterns",
		reflect.TypeFor[v1alpha1.Constraint](): "Bind Default Emails Except Optional Paths Schema URLs",
		reflect.TypeFor[v1alpha1.AgentRoleSpec](): "Attributes ClusterPermissions Confirmation Egress Limits " +
			"Permissions ServiceAccounts Suspend User Validity",
		reflect.TypeFor[v1alpha1.ClusterToolPermissionSpec](): "NamespaceSelector ToolPermissionSpec User",
		reflect.TypeFor[v1alpha1.ClusterUser]():               "JWT",
		reflect.TypeFor[v1alpha1.Confirmation]():              "Elicit TTL Wait",
		reflect.TypeFor[v1alpha1.User]():                      "JWT TrustHeader When",
		reflect.TypeFor[v1alpha1.Limit]():                     "Amount Calls Key Maximum Per Tokens Tools Window",
		reflect.TypeFor[v1alpha1.ToolGuardrailSpec](): "Block Limits NamespaceSelector Origins Rules " +
			"TokenAudiences Validity",
	} {
		for field := range spec.Fields() {
			if !slices.Contains(strings.Fields(knownFields), field.Name) {
				t.Errorf("expected diff to compare %s.%s; add the comparison, and list the field here",
					spec.Name(), field.Name)
			}
		}
	}
}
