//go:build integration

package console

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const heldReason = "ConfirmationRequired"

// newEmail returns arguments whose recipient sorts after a long body, and whose reference is only at the body's end.
func newEmail(number int) map[string]any {
	return map[string]any{
		"body": "Hello,\n\n" + strings.Repeat("The invoice is attached. ", 20) +
			fmt.Sprintf("\nReference R-%02d", number),
		"subject": fmt.Sprint("Invoice ", number),
		"to":      []string{fmt.Sprintf("customer%02d@example.com", number)},
	}
}

func TestInboxExplainsWhyACallIsHeld(t *testing.T) {
	s := newLocalSetup(t)
	s.agent.callTool("chat-1", "/send", newEmail(1), heldReason)
	s.waitForText(".explanation", "Held by a rule", "rules[1] of the permission mailbox, in the role secretary")
	s.waitForElements(".description", "Sends an email from the user's own address.\nA sent email cannot be recalled.")

	s.agent.callTool("chat-2", "/drafts", newEmail(2), "done")
	s.agent.callTool("chat-2", "/inbox", nil, "done")
	s.agent.callTool("chat-2", "/drafts", newEmail(3), heldReason)
	s.clickElement(".queue button", "save_draft")
	s.waitForElements(".explanation :is(h3, dd)", "Held by a guardrail", "mail-safety",
		"This session has read mail from outside the company.", "untrusted",
		"rules[2] of the permission mailbox, in the role secretary")

	s.agent.callTool("chat-3", "/send", map[string]any{
		"to":   "a@example.com\u202e",
		"body": "one\ncc: two\u200b" + `\u200b\n` + markup,
		markup: []any{"5", 5, nil, ""},
	}, heldReason)
	s.clickElement(".queue button", "a@example.com")
	s.waitForElements(".form dt", "to", markup, "body")
	s.waitForElements(".form .value", `a@example.com\u202e`, "5", "5", "null", `""`,
		"one\ncc: two"+`\u200b\u200b\n`+markup)
	s.waitForElements(".form mark", `\u202e`, `\u200b`)
	s.waitForElements(".form [data-kind=literal]", "5", "null", `""`)
	s.waitForText(".form", "one\ncc: two")
}

func TestResolvingThirtyHeldEmails(t *testing.T) {
	s := newLocalSetup(t)
	for number := 1; number <= 30; number++ {
		s.agent.callTool("chat-1", "/send", newEmail(number), heldReason)
	}
	s.waitForText(".queue header", "30 waiting")
	s.waitUntil(`[...document.querySelectorAll(".queue .preview")].every((preview, i) => ` +
		`preview.innerText.startsWith("to\ncustomer" + String(i + 1).padStart(2, "0") + "@example.com\nsubject"))`)
	s.waitForText(".form", "customer01@", "Hello,\n\nThe invoice")

	// Text that is typed outside a field decides nothing.
	s.pressKeys("A bad idea", kb.Enter, "Do it", kb.Enter)
	s.pressKeys("A", kb.Enter)
	s.waitForText(".open-call", "customer01@", "Approved by local:")
	s.pressKeys(kb.Enter)
	s.waitForText(".form", "customer02@")
	s.pressKeys("r", "Wrong customer.", kb.Tab, kb.Enter)
	s.waitForText(".open-call footer", "Denied by local:", "Reason: Wrong customer.")
	s.agent.callTool("chat-1", "/send", newEmail(1), "done")
	s.agent.callTool("chat-1", "/send", newEmail(2), "Wrong customer.")

	// A draft reason stays with its call, and a skipped call is not the next one.
	s.pressKeys("j")
	s.waitForText(".form", "customer03@")
	s.pressKeys("r", "Draft", kb.Escape, "j")
	s.waitForText(".form", "customer04@")
	s.waitUntil(`document.querySelector("[name=reason]").value === ""`)
	s.pressKeys("D", kb.Enter)
	s.waitForText(".open-call footer", "Denied by local:")
	s.pressKeys(kb.Enter)
	s.waitForText(".form", "customer05@")
	s.pressKeys("k")
	s.waitForText(".form", "customer03@")

	// A search reads the complete arguments, and does not change the open call.
	s.pressKeys("/", "maria r-27")
	s.waitForText(".queue", "1 of 27 waiting", "customer27@")
	s.waitForCount(".queue li", 1)
	s.waitForText(".form", "customer03@")
	s.pressKeys(kb.Enter)
	s.waitForText(".form", "customer27@")
	s.runActions(chromedp.Reload())
	s.waitForText(".inbox", "1 of 27 waiting", "Reference R-27")

	s.runScript(`location.hash = "timeline?verdict=hold"`)
	s.clickElement("tbody tr", "customer02@")
	s.waitForText("dialog", "Denied by local:", ": Wrong customer.")

	t.Run("phone", func(t *testing.T) { testPhoneLayout(browser{T: t, ctx: s.ctx}) })
}

func testPhoneLayout(b browser) {
	b.runActions(chromedp.EmulateViewport(390, 844))
	expectNothingClipped := func() {
		b.Helper()
		b.waitUntil(`innerWidth === 390 && document.documentElement.scrollWidth <= 390 && ` +
			`[...document.querySelectorAll("nav, .card:not(.grid), dialog")].every((element) => ` +
			`element.scrollWidth <= element.clientWidth || element.matches(".chart"))`)
	}
	for _, view := range [][2]string{
		{"matrix", ".grid"}, {"charts", ".bars a"}, {"session?session=chat-1", ".form"}, {"timeline", "tbody tr"},
		{"approvals", ".queue li"},
	} {
		b.runScript(fmt.Sprintf("location.hash = %q", view[0]))
		b.waitUntil(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", view[1]))
		expectNothingClipped()
	}
	b.clickElement(".queue button", "customer20@")
	b.waitForText(".form", "customer20@")
	b.waitUntil(`!document.querySelector(".queue").checkVisibility()`)
	expectNothingClipped()
	b.runScript("history.back()")
	b.waitUntil(`document.querySelector(".queue li")?.checkVisibility() && !document.querySelector(".decision")`)
}
