//go:build integration

package console

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestOpenHoldSurvivesNavigation(t *testing.T) {
	f := newFixture(t, Config{})
	var ids []string
	for n := range 5 {
		arguments := fmt.Sprintf(`{"note":"number %d"}`, n+1)
		decisions, err := f.getAgentLedger("sales").Admit(t.Context(), []ledgerapi.Admission{{
			Confirm: v1alpha1.ConfirmApprover, Scope: ledgerapi.Scope{Session: "chat-1"},
			Fingerprint: arguments, Record: f.newDecision(arguments),
		}})
		testutil.RequireNoError(f, err)
		ids = append(ids, decisions[0].Confirmation)
	}
	b, address := f.openBrowser()
	b.waitForText(".open-call .value", "number")
	b.runScript(`[...document.querySelectorAll(".queue button")]` +
		`.find((item) => item.innerText.includes("number 5")).click()`)
	b.waitForText(".open-call .value", "number 5")
	b.activateControl("chat-1")
	b.waitForText("h1", "Session")
	b.runScript("history.back()")
	b.waitUntil(`document.querySelector(".open-call .value")`)
	if !b.evaluateCondition(fmt.Sprintf(
		`location.hash.includes(%q) && document.querySelector(".open-call .value").innerText.includes("number 5")`,
		ids[4])) {
		t.Fatal("after Back, expected the URL and the open call to be those of the fifth hold")
	}
	b.activateControl("Approve")
	b.waitForText(".open-call", "The agent may now run the call once")
	var states []store.HoldState
	for _, id := range ids {
		states = append(states, getJSON[approvalView](f, "/api/approvals/sales/"+id).State)
	}
	expected := []store.HoldState{store.Pending, store.Pending, store.Pending, store.Pending, store.Approved}
	testutil.AssertEqual(t, "hold states", expected, states)

	// A reload keeps the answered call open, although four others are waiting.
	b.runActions(chromedp.Navigate("about:blank"),
		chromedp.Navigate(address+"/#approvals?namespace=sales&id="+ids[4]))
	b.waitForText(".open-call", "number 5", "Approved by")

	b.runScript(`location.hash = "approvals?namespace=sales&id=expired"`)
	b.waitForText(".open-call", "expired or was withdrawn")
	b.waitForText(".queue", "number 1")
	if b.evaluateCondition(`document.querySelector(".open-call .decision")`) {
		t.Error("the URL names an expired hold; expected no button to answer one")
	}
}

func TestURLStoresTheTimelineState(t *testing.T) {
	f := newFixture(t, Config{})
	start := time.Now().Add(-4 * time.Hour).Truncate(time.Minute)
	for minute := range 3 * pageSize {
		record := f.newDecision(fmt.Sprintf(`{"minute":"at %03d"}`, minute))
		record.Time = start.Add(time.Duration(minute) * time.Minute)
		testutil.RequireNoError(f, f.getAgentLedger("sales").Record(record))
	}
	b, _ := f.openBrowser()
	b.activateControl("Timeline")
	b.setFilter("tool", "refund")
	b.waitUntil(`location.hash.includes("refund")`)
	for _, page := range []string{"Page 2", "Page 3"} {
		b.clickElement(".pager button:enabled", "Older")
		b.waitForText(".pager", page)
	}

	b.runScript("scrollTo(0, 600)")
	b.clickElement("tbody a", "chat-1")
	b.waitForText("h1", "Session")
	b.clickElement(".pager button:enabled", "Later")
	b.waitForText(".session-calls > li", "at 050")
	b.runScript("history.back()")
	b.waitForText("tbody tr", "at 049")
	b.waitForText(".pager", "Page 3")
	b.waitUntil(`scrollY === 600 && document.querySelector("[name=tool]").value === "refund"`)
	b.runScript("history.forward()")
	b.waitForText(".session-calls > li", "at 050")
	b.runScript("history.back()")

	b.clickElement("tbody tr", "at 040")
	b.runActions(chromedp.Reload())
	b.waitForText("dialog[open]", "at 040")
	b.clickElement("dialog button", "Close")
	b.waitUntil(`!location.hash.includes("open=")`)
	b.clickElement(".pager button:enabled", "Newer")
	b.waitForText("tbody tr", "at 099")

	const inputLayout = "2006-01-02T15:04"
	b.setFilter("since", start.Add(10*time.Minute).Format(inputLayout))
	b.setFilter("until", start.Add(12*time.Minute).Format(inputLayout))
	b.waitForElements("tbody .preview-value", "at 011", "at 010")
	b.clickElement(".live", "Live")
	b.runActions(chromedp.Reload())
	b.waitForElements("tbody .preview-value", "at 011", "at 010")
	b.waitForElements(".live", "Paused")
	b.waitUntil(fmt.Sprintf(`document.querySelector("[name=since]").value === %q`,
		start.Add(10*time.Minute).Format(inputLayout)))
}
