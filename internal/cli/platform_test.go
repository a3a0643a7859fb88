package cli

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	platformDirectory = examplesDirectory + "/teams/platform"
	teamsDirectory    = examplesDirectory + "/teams/teams"
)

// readPlatformManual returns the manifests of docs/platform.md, and a Namespace that they select.
func readPlatformManual(t *testing.T) string {
	t.Helper()
	text := "{apiVersion: v1, kind: Namespace, metadata: {name: default, " +
		"labels: {tier: team, example.com/organisation: acme, colour: red}}}\n"
	page := readText(t, "../../docs/platform.md")
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(page, -1) {
		text += "---\n" + block[1]
	}
	return "# The manual's objects.\n" + text
}

func replaceOnce(t *testing.T, text, old, replacement string) string {
	t.Helper()
	testutil.AssertEqual(t, "occurrences of "+old, 1, strings.Count(text, old))
	return strings.Replace(text, old, replacement, 1)
}

func TestTeamsExampleLintsAndPassesItsSuite(t *testing.T) {
	runRemit(t, "", "lint", "--strict", platformDirectory, teamsDirectory).expect(t, ExitOK)
	runRemit(t, "", "test", "--fail-on-unreached", examplesDirectory+"/teams/tests.yaml",
		"-f", platformDirectory, "-f", teamsDirectory).expect(t, ExitOK)
}

func TestTeamsExampleIsShortAndHasEachCredentialOnce(t *testing.T) {
	platformLines := 0
	for _, path := range testutil.Must(filepath.Glob(platformDirectory + "/*"))(t) {
		if filepath.Base(path) != "catalog.yaml" {
			platformLines += strings.Count(readText(t, path), "\n")
		}
	}
	if platformLines >= 100 {
		t.Errorf("the platform writes %d lines besides the catalog, expected fewer than 100", platformLines)
	}
	for _, team := range testutil.Must(os.ReadDir(teamsDirectory))(t) {
		files := testutil.Must(manifest.ReadFiles([]string{filepath.Join(teamsDirectory, team.Name())}, nil))(t)
		testutil.AssertEqual(t, team.Name()+" files", 1, len(files))
		testutil.AssertEqual(t, team.Name()+" lines", 6, strings.Count(string(files[0].Data), "\n"))
	}

	set := testutil.Must(manifest.Load([]string{platformDirectory, teamsDirectory}, nil, "default"))(t)
	secrets := map[string]bool{}
	builder := snapshot.Builder{GetSecret: func(namespace, name string) *corev1.Secret {
		secrets[namespace+"/"+name] = true
		return &corev1.Secret{
			Labels: map[string]string{v1alpha1.LabelCredential: "true"},
			Annotations: map[string]string{
				v1alpha1.AnnotationSendTo: "http://wiki.platform.svc:8080, https://api.anthropic.com",
			},
			Data: map[string][]byte{"token": []byte("value-of-" + name)},
		}
	}}
	agents := simulate.ListAgents(set.Roles)
	testutil.AssertEqual(t, "agents", 30, len(agents))
	getObjects := set.BuildUnmergedIndex()
	for _, agent := range agents {
		objects := getObjects(agent.Namespace)
		testutil.AssertEqual(t, "Pod Security level", "restricted",
			objects.NamespaceLabels["pod-security.kubernetes.io/enforce"])
		sidecar, _ := builder.Build(t.Context(), agent, objects, time.Now())
		encodedObjects, line := builder.Encode(sidecar)
		testutil.AssertEqual(t, "objects in the sidecar", 1, len(encodedObjects))
		testutil.AssertEqual(t, "credentials in the sidecar", 0, len(sidecar.Credentials))
		testutil.AssertEqual(t, "relayed servers", true, strings.Contains(string(line),
			`"relayedServers":[{"name":"claude","protocol":"Anthropic"},{"name":"wiki","protocol":"MCP"}]`))
		gateway, failures := builder.Build(t.Context(), agent, policy.BuildGatewayObjects(agent, objects), time.Now())
		testutil.AssertEqual(t, "failures", nil, failures)
		testutil.AssertEqual(t, "credential", "value-of-wiki", gateway.Credentials["cluster:read-wiki"].Value)
	}
	testutil.AssertEqual(t, "Secrets", []string{"toolremit-system/anthropic", "toolremit-system/wiki"},
		slices.Sorted(maps.Keys(secrets)))
}

func TestCommandsReadClusterKinds(t *testing.T) {
	text := readPlatformManual(t)
	runRemit(t, text, "lint", "--strict", "-").expect(t, ExitOK, "3 objects")
	runRemit(t, text, "can-i", "list_issues", "-f", "-").
		expect(t, ExitOK, "bot/cluster:read-own-repositories/0", "acme")
	runRemit(t, text, "can-i", "list_issues", "owner=other", "-f", "-").expect(t, ExitNo, "ResourceNotAllowed")

	text = replaceOnce(t, text, "  server: github\n",
		"  server: github\n  user: {jwt: {issuer: \"https://id.example.com\", audiences: [a]}}\n")
	table := decodeStdout[matrix.Matrix](t, runRemit(t, text, "matrix", "-f", "-", "-o", "json").expect(t, ExitOK))
	testutil.AssertEqual(t, "subjects", []matrix.Subject{{Namespace: "default", ServiceAccount: "bot", Role: "bot"}},
		table.Subjects)
	testutil.AssertEqual(t, "tools", []matrix.Tool{{Namespace: "default", Server: "github", Name: "list_issues"}},
		table.Tools)
	testutil.AssertEqual(t, "conditions", []string{
		"owner = agent.namespaceLabels['example.com/organisation']", "user has a token of https://id.example.com",
	}, table.Grants[0].Conditions)
	runRemit(t, text, "who-can", "list_issues", "--server", "github", "-f", "-").expect(t, ExitOK, "default/bot")
}

func TestLintReportsClusterProblems(t *testing.T) {
	const lastLine = "  clusterPermissions: [read-own-repositories]\n"
	const ownServer = "---\n{apiVersion: toolremit.dev/v1alpha1, kind: ToolServer, metadata: {name: %s}, spec: %s}\n"
	shadowing := fmt.Sprintf(ownServer, "github", "{protocol: Local}")
	delegating := fmt.Sprintf(ownServer, "model",
		`{protocol: OpenAI, url: "https://model.example.com", delegate: [{server: github}]}`)
	for _, c := range []struct {
		old, replacement string
		expectedCode     int
		expectedText     string
	}{
		{"labels: {tier: team", "labels: {tier: other", ExitOK, "does not select the namespace default"},
		{"[read-own-repositories]", "[read-own-repositorie]", ExitOK, `"read-own-repositorie" does not exist`},
		{"server: github", "server: gitlab", ExitOK, `the ClusterToolServer "gitlab" does not exist`},
		{lastLine, lastLine + shadowing, ExitOK, `"github" refers to the ClusterToolServer`},
		{lastLine, shadowing, ExitOK, "hides this ToolServer as soon as"},
		{lastLine, lastLine + delegating, ExitOK, "a ToolServer cannot delegate to"},
		{"  namespaceSelector: {matchLabels: {tier: team}}\n", "", ExitNo, "namespaceSelector"},
		{"agent.namespaceLabels['example.com/organisation']", "role.name", ExitNo, "cannot read role"},
		{"MCP\n  url: https://mcp.example.com/mcp", "Local", ExitNo, "the gateway cannot enforce"},
		{
			"secret: {name: github, key: read}",
			`kubernetes: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
			ExitNo, "cannot have a kubernetes credential",
		},
	} {
		runRemit(t, replaceOnce(t, readPlatformManual(t), c.old, c.replacement), "lint", "-").
			expect(t, c.expectedCode, c.expectedText)
	}
}

func TestDiffOfClusterKinds(t *testing.T) {
	const selector, roleLine = "matchLabels: {tier: team}", "  serviceAccounts: [bot]\n"
	const userLine = "  user: {trustHeader: true, when: \"user.sub == 'ann'\"}\n"
	parseSet := func(text string) *manifest.Set {
		return testutil.Must(manifest.Parse([]manifest.File{{Name: "policy", Data: []byte(text)}}, "default"))(t)
	}
	full := readPlatformManual(t)
	platformOnly := full[strings.Index(full, "---\n"):strings.LastIndex(full, "---\n")]
	roleOnly := full[strings.LastIndex(full, "---\n"):]
	for name, c := range map[string]struct {
		text, old, replacement string
		widens, reverseWidens  bool
	}{
		"selector of everything":  {platformOnly, selector, "", true, false},
		"other selector":          {platformOnly, selector, "matchLabels: {tier: other}", true, true},
		"more requirements":       {platformOnly, selector, "matchLabels: {tier: team, a: b}", false, true},
		"higher limit":            {platformOnly, "calls: 1000", "calls: 2000", true, false},
		"other server URL":        {platformOnly, "mcp.example.com", "other.example.com", true, true},
		"other bind":              {platformOnly, "example.com/organisation", "other", true, true},
		"label that is read":      {full, "organisation: acme", "organisation: other", true, true},
		"label that is not read":  {full, "colour: red", "colour: blue", false, false},
		"label that is selected":  {full, "labels: {tier: team", "labels: {tier: other", false, true},
		"tenant's user condition": {full, roleLine, roleLine + userLine, false, true},
		"suspended role":          {full, roleLine, roleLine + "  suspend: true\n", false, true},
		"role without platform":   {roleOnly, "[read-own-repositories]", "[read-own-repositories, more]", true, false},
	} {
		before, after := parseSet(c.text), parseSet(replaceOnce(t, c.text, c.old, c.replacement))
		forward, reverse := diff.Compare(before, after), diff.Compare(after, before)
		if forward.Widens != c.widens || reverse.Widens != c.reverseWidens {
			t.Errorf("%s: got %+v and in reverse %+v, expected Widens %t and %t",
				name, forward, reverse, c.widens, c.reverseWidens)
		}
		testutil.AssertEqual(t, name+" unchanged", []diff.Change{}, diff.Compare(after, after).Changes)
	}
}

func TestDiscoverWritesAndUpdatesAClusterToolServer(t *testing.T) {
	const tools = `{"tools": [{"name": "a", "inputSchema": {"type": "object"}}]}`
	written := runRemit(t, tools, "discover", "-", "--name", "crm", "--url", "https://crm.example.com/mcp",
		"--cluster-scoped", "-n", "sales").expect(t, ExitOK).stdout
	testutil.AssertEqual(t, "has a namespace", false, strings.Contains(written, "sales"))
	path := writeTempFile(t, "crm.yaml", written)
	runRemit(t, strings.Replace(tools, `"a"`, `"b"`, 1), "discover", "-", "--update", path).expect(t, ExitOK)
	server := testutil.Must(manifest.Load([]string{path}, nil, "default"))(t).ClusterServers[0]
	testutil.AssertEqual(t, "tool", "b", server.Spec.Tools[len(server.Spec.Tools)-1].Name)
}
