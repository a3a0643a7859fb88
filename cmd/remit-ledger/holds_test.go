//go:build integration

package main

import (
	"errors"
	"io"
	"net/http"
	"syscall"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// startWaitingPurge starts a call that waits for its answer. The channel receives the response's body.
func (p *pod) startWaitingPurge(id string) <-chan string {
	request := testutil.Must(http.NewRequestWithContext(p.t.Context(), http.MethodGet,
		*p.url.Load()+"/servers/notes/purge/"+id, nil))(p.t)
	request.Header.Set(podconfig.HeaderUser, `{"sub":"user-1"}`)
	request.Header.Set(podconfig.HeaderWait, "600")
	result := make(chan string, 1)
	go func() {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			result <- err.Error()
			return
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		result <- string(body)
	}()
	return result
}

// waitForPendingApproval returns a ToolApproval that the ledger has bound to its hold.
func (n *tenant) waitForPendingApproval() (pending *v1alpha1.ToolApproval) {
	testenv.WaitUntil(n.t, func() error {
		var list v1alpha1.ToolApprovalList
		err := n.Client.List(n.t.Context(), &list, client.InNamespace(n.namespace))
		for _, object := range list.Items {
			if object.Spec.Decision == "" && len(object.Status.Conditions) > 0 {
				pending = &object
				return nil
			}
		}
		return errors.Join(errors.New("no ToolApproval is pending"), err)
	})
	return pending
}

func (n *tenant) patchApproval(object *v1alpha1.ToolApproval, spec string) {
	patch := client.RawPatch("application/merge-patch+json", []byte(`{"spec":`+spec+`}`))
	testutil.RequireNoError(n.t, n.Client.Patch(n.t.Context(), object, patch))
}

func TestHoldsAcrossRestartsAndReleases(t *testing.T) {
	s := testenv.StartControlPlane(t)
	directory := t.TempDir()
	ledger := s.StartLedger(t, directory)

	n := newTenant(t, s)
	waiting := n.startPod()
	result := waiting.startWaitingPurge("n1")
	object := n.waitForPendingApproval()
	ledger.Terminate(syscall.SIGKILL)
	s.StartLedger(t, directory)
	n.patchApproval(object, `{"decision":"Approved"}`)
	testutil.AssertEqual(t, "response after a restart", "done", <-result)
	result = waiting.startWaitingPurge("n2")
	n.patchApproval(n.waitForPendingApproval(), `{"decision":"Denied","reason":"Wrong note."}`)
	expectText(t, <-result, "The reason given: Wrong note.")

	released := &pod{tenant: n, agent: n.CreateDefaultAgent(t, n.namespace, "bot")}
	released.sidecar = s.StartSidecar(t, released.agent, "sh", "-c", `shift; exec "$0" "$@"`,
		testenv.BuildRelease(t, "./cmd/remit-proxy"))
	released.url.Store(&released.sidecar.URL)
	held := released.expectReason("ConfirmationRequired", "purge", "n3")
	expectText(t, held.Detail, "it needs confirmation by an approver (id "+held.Confirmation+")")
	n.runRemit(cli.ExitOK, "approve", held.Confirmation)
	released.expectReason("OK", "purge", "n3")
	n.runRemit(cli.ExitOK, "deny", released.expectReason("ConfirmationRequired", "purge", "n3").Confirmation,
		"--reason", "Once is enough.")
	expectText(t, released.expectReason("ConfirmationDenied", "purge", "n3").Detail, "Once is enough.")
	testutil.AssertEqual(t, "responses at a limit", map[string]int{"OK": 100, "RateLimited": 4},
		callConcurrently([]*pod{released, waiting}, 4, 26, "scarce", "n4"))
	expectText(t, released.expectReason("RateLimited", "scarce", "n4").Detail, "The limit of 100 calls in 1 hour")
	testutil.AssertEqual(t, "executions", []int{1, 0, 1},
		[]int{n.countExecutions("n1"), n.countExecutions("n2"), n.countExecutions("n3")})
}
