package mcp_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

// newStickyHandler returns a load balancer that sets a cookie on initialize, and loses a session without it. A call
// returns its session, its account and its cookies.
func newStickyHandler(hasSessions bool) func(receivedRequest) {
	var sessionCount atomic.Int64
	return func(r receivedRequest) {
		session := r.Header.Get(mcp.HeaderSession)
		switch cookie, _ := r.Cookie("backend"); {
		case r.method() == "initialize":
			session = fmt.Sprint("s", sessionCount.Add(1), r.Header.Get("Cookie"))
			r.w.Header().Add("Set-Cookie", "backend="+session+"; Path=/; HttpOnly")
			if hasSessions {
				r.w.Header().Set(mcp.HeaderSession, session)
			}
			r.respond("{}")
		case cookie == nil || hasSessions && cookie.Value != session:
			r.write(http.StatusBadRequest, "text/plain", "no valid session")
		case r.Request.Method == http.MethodGet:
			r.sendEvents()
		default:
			r.respond(fmt.Sprintf(`{"observed":"%s|%s|%s"}`, session, getAccount(r.Header), r.Header.Get("Cookie")))
		}
	}
}

func TestCookiesLastForTheSessionAndCrossNothing(t *testing.T) {
	for _, hasSessions := range []bool{true, false} {
		s := twoAccounts
		s.role = "user: {trustHeader: true},"
		g := startFixture(t, s, newStickyHandler(hasSessions))
		first, second := g.initialize("{}", buildUserHeader("ada")...), g.initialize("{}", buildUserHeader("ada")...)
		assertCall := func(tool string, headers []string, session, account string) {
			t.Helper()
			expected := "|" + account + "|backend=" + session + `"`
			if hasSessions {
				expected = session + expected
			}
			g.post(buildToolCall(1, tool, "{}"), append(headers, "Cookie", "own=1")...).assertContains(`"` + expected)
		}
		for range 2 {
			assertCall("list_notes", first, "s1", "reader")
			assertCall("list_notes", second, "s2", "reader")
			assertCall("purge_all", first, "s3", "writer")
			assertCall("list_notes", slices.Concat(first[:2], buildUserHeader("bob")), "s4", "reader")
		}
		for _, method := range []string{http.MethodGet, http.MethodDelete} {
			httpResponse := g.openStream(method, "", second...)
			testutil.AssertEqual(t, "status class", 2, httpResponse.StatusCode/100)
			testutil.AssertEqual(t, "Set-Cookie", nil, httpResponse.Header["Set-Cookie"])
		}
	}
}

func TestCookiesWithoutSessionStayInTheirScope(t *testing.T) {
	g := startFixture(t, manifestOptions{role: "user: {trustHeader: true},"}, func(r receivedRequest) {
		meta, _ := strictjson.ParseObject(r.Members.Get("_meta"))
		if cookie := meta.GetString("set"); cookie != "" {
			r.w.Header().Set("Set-Cookie", cookie)
		}
		respondDone(r)
	})
	for _, step := range []struct{ user, session, set, expected string }{
		{"ada", "1", "a=1", ""},
		{"bob", "1", "", ""},
		{"ada", "2", "", ""},
		{"ada", "1", `b="2"; Max-Age=600`, "a=1"},
		{"ada", "1", "c=3; Path=/other", `a=1; b="2"`},
		{"ada", "1", "a=4", `a=1; b="2"`},
		{"ada", "1", "b=; Max-Age=0", `b="2"; a=4`},
		{"ada", "1", "large=" + strings.Repeat("x", 9000), "a=4"},
		{"ada", "1", "a=; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "a=4"},
		{"ada", "1", "", ""},
	} {
		g.post(buildRequest(1, "tools/call", fmt.Sprintf(`"name":"list_notes","_meta":{"set":%q}`, step.set)),
			append(buildUserHeader(step.user), "Remit-Session", step.session)...).assertSucceeded()
		testutil.AssertEqual(t, "Cookie", step.expected, g.getLastRequest().Header.Get("Cookie"))
	}
}
