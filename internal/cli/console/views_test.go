//go:build integration

package console

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestMostDeniedRanksToolsAndLinksToTheirCalls(t *testing.T) {
	f := newFixture(t, Config{})
	for _, reason := range []string{"InvalidArguments", "RateLimited", "ResourceNotAllowed"} {
		f.recordDenials(10, func(record *audit.Record) { record.Reason = reason })
	}
	for i := range 8 {
		f.recordDenials(11, func(record *audit.Record) { record.Tool = fmt.Sprint("tool-", i) })
	}
	f.recordDenials(3, func(record *audit.Record) { record.User = "user-2" })
	f.recordDenials(4, func(record *audit.Record) { record.Time = time.Now().Add(-3 * time.Hour) })
	f.admitCall("sales", `{}`)
	b, _ := f.openBrowser()

	b.runScript(`location.hash = "charts?period=1h&user=user-1"`)
	b.waitForElements(".ranking li:first-child a > *", "crm / refund", "30",
		"InvalidArguments, RateLimited, ResourceNotAllowed")
	b.clickElement(".ranking a", "refund")
	b.waitForCount("tbody tr", 30)
	b.waitUntil(`document.querySelector("[name=user]").value === "user-1" && ` +
		`document.querySelector("[name=since]").value !== ""`)

	b.runScript("history.back()")
	b.waitUntil(`document.querySelector("[aria-label=Holds] i.held:not(.legend *)")`)
	b.runScript(`document.querySelector("[aria-label=Holds] i.held:not(.legend *)").click()`)
	b.waitForElements("tbody .badge", "Held")
}

func TestMostDeniedReadsSeveralPages(t *testing.T) {
	f := newFixture(t, Config{})
	// A page ends after 4 MiB, which is about 64 of these records.
	arguments := strictjson.Quote(strings.Repeat("x", audit.MaxDeniedArgumentsBytes))
	recordDenials := func(count int, tool string) {
		f.recordDenials(count, func(record *audit.Record) {
			record.Tool = tool
			record.Arguments = arguments
		})
	}
	recordDenials(100, "earlier")
	recordDenials(90, "later")
	denials := getJSON[denialsResponse](f, "/api/denials?period=1h")
	testutil.AssertEqual(t, "ranking", "earlier 100 of 190, partial false",
		fmt.Sprint(denials.Top[0].Tool, " ", denials.Top[0].Count, " of ", denials.Sample, ", partial ",
			denials.IsPartial))

	recordDenials(520, "later")
	denials = getJSON[denialsResponse](f, "/api/denials?period=1h")
	testutil.AssertEqual(t, "partial", true, denials.IsPartial)
	linkedPage := getJSON[callPage](f, "/api/calls?"+denials.Top[1].Query)
	testutil.AssertEqual(t, "calls of the partly counted tool's link", denials.Top[1].Count, len(linkedPage.Calls))
}

func TestPermissionsShowGuardrailsAndLimits(t *testing.T) {
	s := newLocalSetup(t)
	s.activateControl("Permissions")
	s.waitForElements(".grid .badge", "read", "write (approver)", "write*", "delete* [limit]")
	s.setFilter("action", "delete")
	s.waitForElements(".grid tbody th", "mail / delete_email")
	s.clickElement(".grid button", "delete")
	s.runActions(chromedp.Reload())
	s.waitForText("dialog[open]",
		"mail-safety denies when action == 'delete' && args.?folder.orValue('') == 'legal': Legal mail is retained.",
		"20 calls in 1h per User (role secretary)")
	s.waitForElements(".grid tbody th", "mail / delete_email")
}

func TestLiveIndicatorReportsStoppedPrograms(t *testing.T) {
	s := newLocalSetup(t)
	s.activateControl("Timeline")
	s.waitForElements(".live", "Live")

	s.proxy.Terminate(syscall.SIGKILL)
	s.waitForElements(".live", "Proxy stopped")
	s.waitForText("#connection", "No proxy is running")
	s.startProxy()
	s.waitForElements(".live", "Live")
	s.waitForCount("#connection > :not([hidden])", 0)

	// A suspended process accepts connections and never responds, like a broken SSH tunnel.
	testutil.RequireNoError(t, s.ui.Process.Signal(syscall.SIGSTOP))
	s.waitForElements(".live", "Disconnected")
	testutil.RequireNoError(t, s.ui.Process.Signal(syscall.SIGCONT))
	s.waitForElements(".live", "Live")

	s.clickElement(".live", "Live")
	s.waitForElements(".live", "Paused")
	testutil.RequireNoError(t, s.ui.Process.Kill())
	s.waitForElements(".live", "Disconnected")
	s.waitForText("#connection", "remit ui does not respond")
}
