//go:build integration

package gateway

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// In these tests a namespace's administrator has a sidecar's tokens, and calls the test's own services with them.

func (e endpoint) encodePodHeader() string {
	pod := e.agent.Pod
	return gatewayapi.Pod{
		Agent: policy.Agent{Namespace: pod.Namespace, ServiceAccount: pod.Spec.ServiceAccountName},
		Name:  pod.Name, UID: string(pod.UID), AccountUID: "any", NamespaceUID: "any",
	}.Encode()
}

func (e endpoint) viaLedger() endpoint { return e.bypassSidecar("https://" + site.Ledgers.Address) }

func TestNamespaceAdminCannotReadThePlatformsCredential(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot")
	for _, e := range []endpoint{bot, bot.viaReplica(0)} {
		text := e.openSession().callTool("reveal", "{}")
		requireContains(t, text, "reveal Bearer ")
		testutil.AssertEqual(t, "has the credential: "+text, false, strings.Contains(text, platformCredential))
	}
	output, _ := site.RunKubectl("", "--as", tenantAdmin, "get", "secret", "-n", testenv.SystemNamespace, n.name)
	requireContains(t, output, "Forbidden")

	manager := bot.bypassSidecar(site.FeedURL).withHeader("Connection", "Upgrade").
		withHeader("Upgrade", feedapi.UpgradeProtocol).withHeader(gatewayapi.HeaderPod, bot.encodePodHeader()).
		withHeader(feedapi.HeaderFeatures, feedapi.FeatureRestrictions)
	requireContains(t, manager.send(http.MethodGet, gatewayapi.PathFeed, ""), "401 ")
	manager = manager.withHeader("Authorization",
		"Bearer "+string(testutil.Must(os.ReadFile(bot.agent.FeedTokenFile))(t)))
	requireContains(t, manager.send(http.MethodGet, gatewayapi.PathFeed, ""), "401 ")
	requireContains(t, manager.send(http.MethodPost, gatewayapi.PathReview, ""), "403 ")

	// A ServiceAccount of the gateway's name is the gateway only in the operator's namespace.
	impostor := site.CreateDefaultAgent(t, n.name, gatewayapi.Name)
	token := string(testutil.Must(os.ReadFile(impostor.FeedTokenFile))(t))
	requireContains(t,
		manager.withHeader("Authorization", "Bearer "+token).send(http.MethodGet, gatewayapi.PathFeed, ""), "401 ")

	var feed string
	lines := bufio.NewScanner(manager.open(http.MethodGet, feedapi.StreamPath, "").Body) //nolint:bodyclose // by open
	for !strings.Contains(feed, `"heartbeat"`) && lines.Scan() {
		feed += lines.Text()
	}
	requireContains(t, feed, `"credentials":{}`)
	testutil.AssertEqual(t, "the feed has the credential", false, strings.Contains(feed, platformCredential))
}

func TestNamespaceAdminCannotExceedClusterRules(t *testing.T) {
	n := newMCPTenant(t, `rules:
  - {tools: [echo], actions: [read], arguments: {owner: {bind: "agent.namespaceLabels['example.com/organisation']"}}}`)
	n.applyRole(`attributes: {owner: other, example.com/organisation: other}`)
	bot := n.startSidecar("bot")
	for _, e := range []endpoint{bot.openSession(), bot.viaReplica(1).openSession()} {
		e.callTool("echo", `{}`)
		requireContains(t, e.callTool("publish", `{}`), "may not use")
		e.callTool("echo", `{"owner":"other"}`)
	}
	for _, call := range n.listReceivedCalls() {
		testutil.AssertEqual(t, "received call", fmt.Sprintf(`echo {"owner":%q}`, n.name), call)
	}
	testutil.AssertEqual(t, "some calls ran", true, len(n.listReceivedCalls()) >= 2)

	// The selector is the grant, so another namespace gains nothing by naming the permission.
	unselected := newTenant(t)
	_, _ = site.TryApply(tenantAdmin, unselected.name, `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bots}
spec: {serviceAccounts: [bot], clusterPermissions: [`+n.name+`]}`)
	foreign := endpoint{tenant: n, agent: site.CreateDefaultAgent(t, unselected.name, "bot"), header: http.Header{}}
	requireContains(t, foreign.viaReplica(0).callTool("echo", `{}`), "may not use")
	requireContains(t, foreign.viaReplica(0).withHeader("Authorization", "Bearer x").callTool("echo", `{}`), "401 ")
}

func TestNamespaceAdminCannotExceedClusterLimits(t *testing.T) {
	n := newMCPTenant(t, allowReads+"\n  limits: [{calls: 2, window: 1h, per: Namespace}]")
	bot := n.startSidecar("bot")
	second := endpoint{tenant: n, agent: site.CreateDefaultAgent(t, n.name, "second"), header: http.Header{}}
	first, other := bot.openSession(), second.viaReplica(0).openSession()
	testutil.AssertEqual(t, "first call", "echo {}", first.callTool("echo", "{}"))
	testutil.AssertEqual(t, "second call", "echo {}", other.callTool("echo", "{}"))
	for _, e := range []endpoint{first, other, second.viaReplica(1).openSession()} {
		requireContains(t, e.callTool("echo", "{}"), "The limit of 2 calls")
	}
	testutil.AssertEqual(t, "received calls", 2, len(n.listReceivedCalls()))

	// store's TestSidecarReachesNoStateOfTheGateway covers what the token can do as itself.
	response := bot.viaLedger().withHeader(gatewayapi.HeaderPod, bot.encodePodHeader()).
		send(http.MethodPost, ledgerapi.PathLabels, `{"scope":{}}`)
	requireContains(t, response, "401 ")
}

func TestNamespaceAdminCannotForgeTheUser(t *testing.T) {
	platformIssuer, tenantIssuer := oidctest.Start(t), oidctest.Start(t)
	n := newMCPTenant(t, fmt.Sprintf(`user: {jwt: {issuer: %q, audiences: [tools]}}
  rules: [{tools: [echo], actions: [read], arguments: {user: {bind: user.sub}}}]`, platformIssuer.URL))
	bot := n.startSidecar("bot")
	ada := bot.withHeader(podconfig.HeaderUserToken, platformIssuer.IssueToken("ada", "tools", time.Hour))
	testutil.AssertEqual(t, "verified call", `echo {"user":"ada"}`, ada.openSession().callTool("echo", "{}"))

	claims := `{"sub":"ada"}`
	users := fmt.Sprintf(`{"scope":"x","roles":{"bots":%s,"bots:%s":%[1]s}}`, claims, n.name)
	direct := bot.viaReplica(0)
	for name, value := range map[string]string{
		podconfig.HeaderUser:          claims,
		podconfig.HeaderUserToken:     tenantIssuer.IssueToken("ada", "tools", time.Hour),
		gatewayapi.HeaderSidecarUsers: base64.RawURLEncoding.EncodeToString([]byte(users)),
	} {
		requireContains(t, direct.withHeader(name, value).callTool("echo", "{}"), "user")
	}
	testutil.AssertEqual(t, "received calls", []string{`echo {"user":"ada"}`}, n.listReceivedCalls())
	for _, call := range n.listRecordedCalls() {
		testutil.AssertEqual(t, "a record names ada", call.Decision.Decision == audit.Allow,
			call.Decision.User == "ada")
	}
}

func TestNamespaceAdminCannotMakeAnUnrecordedCall(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot")
	testutil.AssertEqual(t, "result", "echo {}", bot.viaReplica(0).openSession().callTool("echo", "{}"))
	decision := n.listRecordedCalls()[0].Decision
	testutil.AssertEqual(t, "decision", []string{n.name + "/bot", bot.agent.Pod.Name, "echo", audit.Allow},
		[]string{decision.Agent, decision.Pod, decision.Tool, decision.Decision})

	// A record under the call's ID neither replaces the gateway's nor is attributed to the gateway.
	forged := audit.Record{Type: audit.TypeDecision, Time: time.Now(), Call: decision.Call, Decision: audit.Deny}
	frame := ledgerapi.AppendFrame(nil, ledgerapi.FrameRecord, forged.Append)
	requireContains(t, bot.viaLedger().send(http.MethodPost, ledgerapi.PathRecords, string(frame)), "200 ")
	testutil.AssertEqual(t, "outcome", audit.OutcomeOK, n.waitForCompletedCalls(1)[0].Result.Outcome)
	testutil.AssertEqual(t, "forged call", "sidecar-"+decision.Call, n.listRecordedCalls()[1].Decision.Call)
}

func TestNamespaceAdminCannotLiftABlock(t *testing.T) {
	n := newMCPTenant(t, allowReads)
	bot := n.startSidecar("bot")
	sessions := []endpoint{bot.openSession(), bot.viaReplica(0).openSession(), bot.viaReplica(1).openSession()}
	const block = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: $NAME}
spec: {block: {agent: $NAME/bot}}`
	n.applyAsPlatform(block)
	for _, e := range sessions {
		testenv.WaitUntil(t, func() error { return checkContains(e.callTool("echo", "{}"), "No call can run") })
	}
	callCount := len(n.listReceivedCalls())

	requireContains(t, fmt.Sprint(n.tryApplyAsAdmin(strings.Replace(block, "/bot", "/other", 1))), "forbidden")
	output, _ := site.RunKubectl("", "--as", tenantAdmin, "delete", "toolguardrail", n.name)
	requireContains(t, output, "Forbidden")
	newPod := endpoint{tenant: n, agent: site.CreateDefaultAgent(t, n.name, "bot"), header: http.Header{}}
	requireContains(t, newPod.viaReplica(0).callTool("echo", "{}"), "No call can run")
	testutil.AssertEqual(t, "received calls", callCount, len(n.listReceivedCalls()))
}

var holdPattern = regexp.MustCompile(gatewayapi.HoldIDPrefix + `\w+`)

func TestNamespaceAdminCannotApproveAClusterPermissionsCall(t *testing.T) {
	n := newMCPTenant(t, `rules: [{tools: [publish], actions: [write], confirm: Approver}]`)
	bot := n.startSidecar("bot").openSession()
	id := holdPattern.FindString(bot.callTool("publish", "{}"))
	approve := func() string {
		output, _ := site.RunKubectl("", "--as", tenantAdmin, "-n", n.name, "patch", "toolapproval", id,
			"--type=merge", "--patch", `{"spec":{"decision":"Approved"}}`)
		return output
	}
	testenv.WaitUntil(t, func() error { return checkContains(approve(), "from a ClusterRoleBinding") })
	answer := testutil.Must(json.Marshal(ledgerapi.SessionRequest{Hold: id, Approve: true}))(t)
	testutil.AssertEqual(t, "the ledger's response", "200 false",
		bot.viaLedger().send(http.MethodPost, ledgerapi.PathResolveHold, string(answer)))
	requireContains(t, bot.send(http.MethodPost, "/v1/confirmations/"+id, `{"approve":true}`), "404 ")
	testutil.AssertEqual(t, "hold", id, holdPattern.FindString(bot.callTool("publish", "{}")))

	n.applyAsPlatform(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NAME}
rules: [{apiGroups: [toolremit.dev], resources: [clustertoolpermissions], resourceNames: [$NAME], verbs: [approve]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAME}
subjects: [{kind: User, name: tenant-admin}]`)
	testenv.WaitUntil(t, func() error { return checkContains(approve(), "patched") })
	testutil.AssertEqual(t, "result", "publish {}",
		bot.withHeader(podconfig.HeaderWait, "60").callTool("publish", "{}"))
}
