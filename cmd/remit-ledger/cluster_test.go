package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestOnSQLite(t *testing.T) {
	s := testenv.StartControlPlane(t)
	t.Run("crashes", func(t *testing.T) { testCrashesUnderLoad(t, s, t.TempDir(), 2, nil) })
	t.Run("following", func(t *testing.T) { testFollowAcrossRestart(t, s) })
	t.Run("backup", func(t *testing.T) { testBackupAndRestore(t, s) })
	ledger := s.StartLedger(t, t.TempDir())
	t.Run("limit", func(t *testing.T) { testConcurrentCallsAtLimit(t, s) })
	t.Run("approval", func(t *testing.T) { testApprovalIsUsedOnce(t, s) })
	t.Run("reading", func(t *testing.T) { testReadsFollowRBAC(t, s) })
	t.Run("reuse", func(t *testing.T) { testNamespaceNameReuse(t, s) })
	t.Run("console", func(t *testing.T) { testConsoleActsAsUser(t, s) })
	metrics, err := testenv.GetBody(ledger.Health + "/metrics")
	testutil.RequireNoError(t, err)
	expectText(t, metrics, "toolremit_ledger_database_up 1", "toolremit_ledger_quota_bytes 4.294967296e+09")
	if code := ledger.Terminate(syscall.SIGTERM); code != 0 || strings.Contains(ledger.ReadLog(), "forbidden") {
		t.Errorf(`the ledger exited with %d, expected 0 and no "forbidden" in its log`, code)
	}
	t.Run("deliveries", func(t *testing.T) { testBacklogDelivery(t, ledger.Args) })
}

// testBacklogDelivery starts a ledger that has records and pending holds, now with receivers.
func testBacklogDelivery(t *testing.T, argv []string) {
	var received sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte("purge")) && r.Header.Get("X-Key")+r.Header.Get("Webhook-Signature") != "" {
			received.Store(r.URL.Path, true)
		}
	}))
	t.Cleanup(receiver.Close)
	testenv.StartProcess(t, []string{
		"REMIT_OTLP_URL=" + receiver.URL, "REMIT_OTLP_HEADERS=X-Key=1", "REMIT_JSONL_URL=" + receiver.URL + "/lines",
		"REMIT_JSONL_HEADERS=X-Key=2",
		"REMIT_WEBHOOK_URL=" + receiver.URL + "/holds", "REMIT_WEBHOOK_SECRET=secret",
	}, argv...)
	for _, path := range []string{"/v1/logs", "/lines", "/holds"} {
		testenv.WaitUntil(t, func() error {
			if _, ok := received.Load(path); !ok {
				return errors.New("nothing has reached " + path)
			}
			return nil
		})
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("expected %q in:\n%.2000s", part, text)
		}
	}
}

func testConcurrentCallsAtLimit(t *testing.T, s *testenv.ControlPlane) {
	n := newTenant(t, s)
	pods := []*pod{n.startPod(), n.startPod(), n.startPod(), n.startPod()}
	if actual := callConcurrently(pods, 20, 8, "scarce", "n1"); !maps.Equal(actual,
		map[string]int{"OK": 100, "RateLimited": 60}) || n.countExecutions("n1") != 100 {
		t.Errorf("got responses %v and %d upstream calls, expected 100 OK, 60 RateLimited and 100 calls",
			actual, n.countExecutions("n1"))
	}
	pods[0].sidecar.Terminate(syscall.SIGKILL)
	pods[0].startSidecar()
	expectText(t, pods[0].expectReason("RateLimited", "scarce", "n1").Detail, "The limit of 100 calls in 1 hour",
		"Retry in ")
	n.startPod().expectReason("RateLimited", "scarce", "n1")
}

func testApprovalIsUsedOnce(t *testing.T, s *testenv.ControlPlane) {
	n := newTenant(t, s)
	pods := []*pod{n.startPod(), n.startPod()}
	for _, args := range [][]string{
		{
			"rolebinding", "approvers", "--clusterrole=toolremit-approver", "--user=lead",
			"--serviceaccount=" + n.namespace + ":bot",
		},
		{"role", "editor", "--verb=get,list,create,patch", "--resource=toolapprovals"},
		{"rolebinding", "editors", "--role=editor", "--user=editor"},
	} {
		_, err := n.runKubectl(append([]string{"create"}, args...)...)
		testutil.RequireNoError(t, err)
	}
	createHold := func(id string) string {
		name := pods[0].expectReason("ConfirmationRequired", "purge", id).Confirmation
		testenv.WaitUntil(t, func() error {
			_, err := n.runKubectl("get", "toolapproval", name, "--as=editor")
			return err
		})
		return name
	}
	patch := func(name, user, spec string) error {
		_, err := n.runKubectl("patch", "toolapproval", name, "--as", user, "--type=merge", "-p", `{"spec":`+spec+`}`)
		return err
	}
	name := createHold("n1")
	approve := `{"decision":"Approved","decidedBy":"somebody-else"}`
	expectText(t, n.runRemit(cli.ExitOK, "approvals", "--as=lead"), name, `"id": "n1"`, "user-1",
		"Rule:      notes/purging/0")

	agent, err := s.CreateKubeconfig(n.namespace, "bot")
	testutil.RequireNoError(t, err)
	expectText(t, n.runRemit(cli.ExitError, "approve", name, "--kubeconfig", agent),
		"an agent cannot answer for its own call")
	expectText(t, fmt.Sprint(patch(name, "system:serviceaccount:"+n.namespace+":bot", approve)),
		"an agent cannot answer for its own call")
	expectText(t, fmt.Sprint(patch(name, "editor", approve)), "needs the RBAC verb approve")
	expectText(t, fmt.Sprint(patch(name, "lead", `{"call":{"arguments":"{}"}}`)), "call is immutable")
	for _, user := range []string{"editor", "lead"} {
		expectText(t, fmt.Sprint(patch(name, user, `{"reason":"Run it."}`)),
			"reason must be set together with decision")
	}
	expectText(t, fmt.Sprint(patch(name, "editor", `{"decision":"Denied","reason":"No."}`)),
		"needs the RBAC verb approve")
	expectText(t, fmt.Sprint(patch(name, "lead", `{"decision":"Denied","reason":"`+strings.Repeat("x", 1001)+`"}`)),
		"spec.reason: Too long")
	forged := `{"apiVersion":"toolremit.dev/v1alpha1","kind":"ToolApproval","metadata":{"name":"forged"},
		"spec":{"decision":"Approved","call":{"serviceAccount":"bot","server":"notes","tool":"purge","action":"delete",
		"arguments":"{}","expires":"2099-01-01T00:00:00Z"}}}`
	_, err = s.TryApply("", n.namespace, forged)
	expectText(t, fmt.Sprint(err), "cannot be created with spec.decision")
	pods[0].expectReason("ConfirmationRequired", "purge", "n1")

	testutil.RequireNoError(t, patch(name, "lead", approve))
	testutil.RequireNoError(t, patch(name, "editor", `{"decidedBy":"editor"}`))
	expectText(t, fmt.Sprint(patch(name, "editor", `{"reason":"Late."}`)), "reason cannot change after the decision")
	_, err = n.runKubectl("wait", "--for=condition=Ready", "toolapproval/"+name, "--timeout=2m")
	testutil.RequireNoError(t, err)
	pods[1].expectReason("ConfirmationRequired", "purge", "n2")
	if actual := pods[1].callToolAs("user-2", "purge", "n1"); actual.Reason != "ConfirmationRequired" {
		t.Errorf("another user got %+v, expected Reason ConfirmationRequired", actual)
	}
	if actual := callConcurrently(pods, 50, 1, "purge", "n1"); !maps.Equal(actual,
		map[string]int{"OK": 1, "ConfirmationRequired": 49}) || n.countExecutions("n1") != 1 {
		t.Errorf("got responses %v and %d upstream calls, expected 1 OK, 49 ConfirmationRequired and 1 call",
			actual, n.countExecutions("n1"))
	}
	expectText(t, n.runRemit(cli.ExitOK, "audit", "--verdict=allow", "-o", "json"),
		`"confirmation":"`+name+`","confirmedBy":"lead"`)

	denied := createHold("n2")
	n.runRemit(cli.ExitOK, "deny", denied, "--as=lead", "--reason", "Wrong note.")
	expectText(t, fmt.Sprint(patch(denied, "editor", `{"reason":null}`)), "reason cannot change after the decision")
	expectText(t, n.runRemit(cli.ExitOK, "audit", "--verdict=hold", "-o", "json"),
		`"confirmedBy":"lead","answerReason":"Wrong note."`)
	expectText(t, pods[1].expectReason("ConfirmationDenied", "purge", "n2").Detail, "The reason given: Wrong note.")

	n.runRemit(cli.ExitOK, "approve", createHold("n3"), "--as=lead")
	_, err = n.runKubectl("delete", "toolpermission", "purging")
	testutil.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		if _, tools := pods[0].sendGet("/v1/tools?server=notes", "user-1"); bytes.Contains(tools, []byte("purge")) {
			return errors.New("the permission is still in force")
		}
		return nil
	})
	pods[0].expectReason("ActionNotAllowed", "purge", "n3")
	if n.countExecutions("n2")+n.countExecutions("n3") > 0 {
		t.Error("the denied call n2 or the revoked call n3 was executed, expected 0 executions")
	}
}

func testReadsFollowRBAC(t *testing.T, s *testenv.ControlPlane) {
	own := newTenant(t, s)
	otherTenant := newTenant(t, s)
	expectText(t, own.runRemit(cli.ExitOK, "audit"), "No calls found")
	var pods []*pod
	for _, n := range []*tenant{own, otherTenant} {
		pods = append(pods, n.startPod())
		pods[len(pods)-1].expectReason("OK", "write", "note-of-"+n.namespace)
	}
	_, err := own.runKubectl("create", "rolebinding", "auditors", "--clusterrole=toolremit-auditor", "--user=auditor")
	testutil.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		if _, output := own.tryRemit("audit", "--as=auditor", "-o", "csv"); !strings.Contains(output,
			"note-of-"+own.namespace) || !strings.Contains(output, "done") {
			return errors.New(output)
		}
		return nil
	})
	expectText(t, own.runRemit(cli.ExitOK, "audit", "verify", "--as=auditor"),
		own.namespace+": intact (records checked: 2,")
	for _, args := range [][]string{
		{"audit", "-n", otherTenant.namespace}, {"audit", "-A"}, {"audit", "verify", "-A"},
		{"audit", "--agent", otherTenant.namespace + "/bot"},
	} {
		expectText(t, own.runRemit(cli.ExitError, append(args, "--as=auditor")...), "needs the auditor role")
	}
	expectText(t, own.runRemit(cli.ExitOK, "audit", "-A", "--tool=write", "-o", "wide"), "note-of-"+own.namespace,
		"note-of-"+otherTenant.namespace)

	// The ledger does not rely on the CLI to ask only for what a token allows.
	token := func(account, audience string) string {
		token, err := own.runKubectl("create", "token", account, "--audience", audience)
		testutil.RequireNoError(t, err)
		return strings.TrimSpace(token)
	}
	auditor := token(ledgerapi.AuditorServiceAccount, ledgerapi.AuditAudience)
	sidecar, err := os.ReadFile(pods[0].agent.LedgerTokenFile)
	testutil.RequireNoError(t, err)
	httpClient, err := rest.HTTPClientFor(&rest.Config{CAFile: s.LedgerCA})
	testutil.RequireNoError(t, err)
	for _, test := range []struct {
		method, path, token, namespace string
		expected                       int
	}{
		{"GET", ledgerapi.PathCalls, auditor, own.namespace, http.StatusOK},
		{"GET", ledgerapi.PathCalls, auditor, otherTenant.namespace, http.StatusForbidden},
		{"GET", ledgerapi.PathChanges, auditor, "", http.StatusForbidden},
		{"GET", ledgerapi.PathCalls, "", own.namespace, http.StatusForbidden},
		{"GET", ledgerapi.PathCalls, string(sidecar), own.namespace, http.StatusForbidden},
		{"GET", ledgerapi.PathCalls, token("bot", ledgerapi.AuditAudience), own.namespace, http.StatusForbidden},
		{"POST", ledgerapi.PathShip, auditor, "", http.StatusUnauthorized},
		{"POST", ledgerapi.PathAdmit, token("bot", "toolremit.dev/ledger"), "", http.StatusUnauthorized},
	} {
		request, _ := http.NewRequest(test.method,
			"https://"+s.Ledgers.Address+test.path+"?q="+url.QueryEscape(`{"namespace":"`+test.namespace+`"}`), nil)
		request.Header.Set(ledgerapi.HeaderToken, test.token)
		request.Header.Set("Authorization", "Bearer "+test.token)
		response, err := httpClient.Do(request)
		testutil.RequireNoError(t, err)
		if response.StatusCode != test.expected {
			t.Errorf("%s %s of %q got %s, expected StatusCode %v",
				test.method, test.path, test.namespace, response.Status, test.expected)
		}
		response.Body.Close()
	}
}

func testBackupAndRestore(t *testing.T, s *testenv.ControlPlane) {
	old := t.TempDir()
	restored := t.TempDir()
	n := newTenant(t, s)
	ledger := s.StartLedger(t, old)
	p := n.startPod()
	p.expectReason("OK", "write", "before")
	if code := p.sidecar.Terminate(syscall.SIGTERM); code != 0 {
		t.Fatalf("the sidecar exited with %d, expected 0", code)
	}
	program := ledger.Path
	backup, err := exec.Command(program, "backup", "--dir", old).Output()
	testutil.RequireNoError(t, err)
	n.startPod().expectReason("OK", "write", "after")
	ledger.Terminate(syscall.SIGTERM)

	restore := exec.Command(program, "restore", "--dir", restored)
	restore.Stdin = bytes.NewReader(backup)
	testutil.RequireNoError(t, restore.Run())
	s.StartLedger(t, restored)
	if output := n.runRemit(cli.ExitOK, "audit", "-o", "json"); !strings.Contains(output, `{"id":"before"}`) ||
		strings.Contains(output, `{"id":"after"}`) {
		t.Errorf("the restored ledger has %s, expected the id before, and not the id after", output)
	}
	expectText(t, n.runRemit(cli.ExitNo, "audit", "verify"), "truncated: the trail no longer has record")
}

func TestInvalidSettingsNameTheirCause(t *testing.T) {
	for expected, args := range map[string][]string{
		"give either --dir":      {},
		"must be at least 8Mi":   {"--dir", t.TempDir(), "--capacity", "1Mi"},
		`"4 gigs" for "--quota"`: {"--dir", t.TempDir(), "--quota", "4 gigs"},
		"--retention must":       {"--dir", t.TempDir(), "--retention", "0s"},
		"has no ledger":          {"backup", "--dir", t.TempDir()},
	} {
		root := newRootCommand()
		root.SetArgs(args)
		root.SilenceErrors = true
		expectText(t, fmt.Sprint(root.ExecuteContext(t.Context())), expected)
	}
}
