package server

import (
	"fmt"
	"net/http/httptest"
	"regexp"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestSidecarOfThePreviousReleaseGetsMessagesAndSpentHolds(t *testing.T) {
	handler := newHandler(t)
	post := func(path, body string) string {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, withNamespace(t.Context(), "sales", newPostRequest(path, body)))
		return regexp.MustCompile(`"time":"[^"]*",|,"time":"[^"]*"`).ReplaceAllString(response.Body.String(), "")
	}
	callCount := 0
	admit := func(fields string) string {
		callCount++
		return post(pathAdmitV1, fmt.Sprintf(`{"spool":"s","run":"1","calls":[{%s,"scope":{"user":"u","session":"s"},`+
			`"record":{"type":"decision","call":"%d","user":"ann","decision":"allow","rule":"role/permission/0"}}]}`,
			fields, callCount))
	}
	const confirmed = `"confirm":"User","fingerprint":"f"`
	held := admit(confirmed)
	id := regexp.MustCompile(`hold-\w+`).FindString(held)
	testutil.AssertEqual(t, "held call", fmt.Sprintf(`{"rulings":[{"reason":"ConfirmationRequired",`+
		`"confirmation":"%[1]s","message":"This call has not run: it needs confirmation by the user (id %[1]s). `+
		`Once it is confirmed, repeat it with exactly the same arguments.","spent":"%[1]s"}]}`, id), held)
	holdRequest := `{"scope":{"user":"u"},"hold":"` + id + `","approve":true}`
	testutil.AssertEqual(t, "explanation", `"why":{"rule":"role/permission/0"}`,
		regexp.MustCompile(`"why":{.*?}`).FindString(post(ledgerapi.PathGetHold, holdRequest)))
	testutil.AssertEqual(t, "answer", "true", post(ledgerapi.PathResolveHold, holdRequest))
	testutil.AssertEqual(t, "approved call",
		fmt.Sprintf(`{"rulings":[{"confirmation":"%[1]s","confirmedBy":"ann","spent":"%[1]s"}]}`, id), admit(confirmed))

	const limited = `"counters":[{"key":"k","calls":1,"window":0,"per":"per session"}]`
	testutil.AssertEqual(t, "counted call", `{"rulings":[{}]}`, admit(limited))
	testutil.AssertEqual(t, "limited call", `{"rulings":[{"reason":"RateLimited","cause":"Limit",`+
		`"limit":{"calls":1,"per":"per session"},"message":"The limit of 1 call per session is used up, and waiting `+
		`will not help. Do not retry: answer with what you have."}]}`, admit(limited))
}
