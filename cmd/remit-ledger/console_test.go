package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// startConsole runs remit ui as user, and returns a function that sends a request to its API: a POST if body is not
// empty.
func (n *tenant) startConsole(user string) func(path, body string) string {
	ctx, interrupt := context.WithCancel(n.t.Context())
	printed, out := io.Pipe()
	exit := make(chan int, 1)
	argv := []string{"remit", "ui", "--kubeconfig", n.Kubeconfig, "--cache-dir", n.t.TempDir(), "-n", n.namespace,
		"--as", user,
		"--ledger-url", "https://" + n.Ledgers.Address, "--ledger-ca", n.LedgerCA}
	go func() {
		defer out.Close()
		exit <- cli.Run(ctx, argv, genericiooptions.IOStreams{Out: out, ErrOut: n.t.Output()})
	}()
	n.t.Cleanup(func() {
		interrupt()
		if <-exit != cli.ExitOK {
			n.t.Error("remit ui exited with a nonzero code, expected ExitOK")
		}
	})
	link, err := bufio.NewReader(printed).ReadString('\n')
	testutil.RequireNoError(n.t, err)
	address, secret, _ := strings.Cut(strings.TrimSpace(link), "#secret=")
	return func(path, body string) string {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"api/"+path, strings.NewReader(body))
		testutil.RequireNoError(n.t, err)
		if body != "" {
			request.Method = http.MethodPost
		}
		request.Header.Set("Authorization", "Bearer "+secret)
		response, err := http.DefaultClient.Do(request)
		testutil.RequireNoError(n.t, err)
		defer response.Body.Close()
		responseBody, err := io.ReadAll(response.Body)
		testutil.RequireNoError(n.t, err)
		return fmt.Sprint(response.Status, " ", string(responseBody))
	}
}

func testConsoleActsAsUser(t *testing.T, s *testenv.ControlPlane) {
	n := newTenant(t, s)
	for _, args := range [][]string{
		{"rolebinding", "approvers", "--clusterrole=toolremit-approver", "--user=lead"},
		{"rolebinding", "auditors", "--clusterrole=toolremit-auditor", "--user=auditor"},
		{"role", "reader", "--verb=get,list", "--resource=toolapprovals,toolservers,toolpermissions,agentroles"},
		{"rolebinding", "readers", "--role=reader", "--user=auditor"},
	} {
		_, err := n.runKubectl(append([]string{"create"}, args...)...)
		testutil.RequireNoError(t, err)
	}
	p := n.startPod()
	lead := n.startConsole("lead")
	auditor := n.startConsole("auditor")
	name := p.expectReason("ConfirmationRequired", "purge", "n1").Confirmation
	var uid string
	testenv.WaitUntil(t, func() (err error) {
		uid, err = n.runKubectl("get", "toolapproval", name, "-o", "jsonpath={.metadata.uid}")
		return err
	})
	hold := "approvals/" + n.namespace + "/" + name
	approve := `{"approve":true,"uid":"` + uid + `"}`
	expectText(t, lead("approvals", ""), name, uid)
	expectText(t, auditor(hold, approve), "403 Forbidden")
	expectText(t, lead(hold, approve), "200 OK")
	p.expectReason("OK", "purge", "n1")
	expectText(t, lead("calls", ""), "needs the auditor role")
	expectText(t, auditor("calls?detail", ""), `"confirmedBy":"lead"`)
	expectText(t, auditor("counts?period=1h", ""), `"allowed":1`)
	expectText(t, auditor("matrix", ""), "delete (approver)", "ToolGuardrails are left out")
}
