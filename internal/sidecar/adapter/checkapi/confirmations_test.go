package checkapi_test

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const (
	sendEmail   = `{"server":"app","tool":"send_email","arguments":{"id":9007199254740993}}`
	dryRunEmail = `{"server":"app","tool":"send_email","arguments":{"id":9007199254740993},"dryRun":true}`
)

// startEditedSidecar is startSidecarWithUsers with pairs of old and new text replaced in the manifests.
func startEditedSidecar(t *testing.T, replacements ...string) (user, user) {
	s := sidecartest.Start(t, strings.NewReplacer(replacements...).Replace(manifests))
	return user{Sidecar: s, t: t, name: "user-1"}, user{Sidecar: s, t: t, name: "user-2"}
}

func (u user) post(path, body string, texts ...string) responseFields {
	u.t.Helper()
	return u.requireResponse("POST", path, body, http.StatusOK, texts...)
}

func (u user) listDecisions() (decisions []string) {
	for _, record := range u.Records() {
		if record.Type == audit.TypeDecision {
			decisions = append(decisions, record.Decision)
		}
	}
	return decisions
}

func TestDryRunChangesNothing(t *testing.T) {
	u, _ := startEditedSidecar(t, "[read, write]}", "[read, write], limits: [{calls: 2, window: 1h}]}")
	const getLead = `{"server":"app","tool":"get_lead"`
	for range 3 {
		_, actual := u.Do("POST", "/v1/check", getLead+`,"dryRun":true}`, "Remit-User", `{"sub":"user-1","site":"eu"}`)
		testutil.AssertEqual(t, "response", `{"allowed":true,"arguments":{"site":"eu"},"confirm":"None"}`, actual)
		u.post("/v1/check", dryRunEmail, `"allowed":false`, `"reason":"ConfirmationRequired"`, `"confirm":"User"`,
			`"why":{"rule":"staff/write/0"}`)
	}
	u.post("/v1/check", `{"server":"app","tool":"purge","dryRun":true}`, `"allowed":false`, `"ToolNotAllowed"`)
	u.requireResponse("GET", "/v1/confirmations", "", http.StatusOK, `{"confirmations":[]}`)
	testutil.AssertEqual(t, "decisions", nil, u.listDecisions())

	hold := u.post("/v1/check", sendEmail, `"confirm":"User"`).Confirmation
	u.post("/v1/confirmations/"+hold, `{"approve":true}`)
	u.post("/v1/check", dryRunEmail, `"confirm":"User"`)
	u.post("/v1/check", sendEmail, `"allowed":true`)
	u.post("/v1/check", getLead+"}", `"allowed":true`)
}

func TestApprovedCallRunsOnceByID(t *testing.T) {
	const rule = "confirm: User, arguments: {site: {bind: user.site}}, redact: {fields: [phone]}"
	for _, protocol := range []string{"Local", "Anthropic\n  url: http://127.0.0.1:1"} {
		u, other := startEditedSidecar(t, "confirm: User", rule, "protocol: Local", "protocol: "+protocol,
			"credential: {secret: {name: reader, key: dsn}}", "")
		_, body := u.Do("POST", "/v1/confirmations", sendEmail,
			"Remit-User", `{"sub":"user-1","site":"eu"}`, "Remit-Session", "chat-7")
		path := "/v1/confirmations/" + body[strings.Index(body, "hold-"):][:len("hold-")+16]
		u.requireResponse("GET", path, "", http.StatusOK, `"state":"Pending"`, `"confirm":"User"`, `"chat-7"`,
			`"why":{"rule":"staff/write/0"}`)
		u.post(path+"/run", "", `"allowed":false`, `"reason":"ConfirmationRequired"`)
		u.post(path, `{"approve":true}`)
		other.requireResponse("GET", path, "", http.StatusNotFound)
		other.requireResponse("POST", path+"/run", "", http.StatusNotFound)
		u.requireResponse("POST", path+"/run", `{"arguments":{"id":2}}`, http.StatusBadRequest, "stored arguments")
		u.requireResponse("GET", path, "", http.StatusOK, `"state":"Approved"`)

		call := u.post(path+"/run", "{}", `"allowed":true`, `"arguments":{"id":9007199254740993,"site":"eu"}`).Call
		u.post("/v1/calls/"+call+"/result", `{"result":{"phone":"555-0100"}}`, `{"phone":"[REDACTED]"}`)
		u.requireResponse("GET", path, "", http.StatusOK, `"state":"Spent"`)
		u.post(path+"/run", "", `"allowed":false`, "already run once")
		testutil.AssertEqual(t, "decisions", []string{"hold", "hold", "allow", "deny"}, u.listDecisions())
		testutil.AssertEqual(t, "session of the call that ran", "chat-7", u.Records()[2].Session)
	}
}

func TestRunByIDIsDecidedUnderTheCurrentPolicy(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	path := "/v1/confirmations/" + u.post("/v1/check", sendEmail).Confirmation
	u.post(path, `{"approve":true}`)

	u.Apply(strings.Replace(manifests, "[read, write]", "[]", 1))
	u.requireResponse("POST", path+"/run", "", http.StatusForbidden, "ToolNotAllowed")
	u.Apply(strings.Replace(manifests, "confirm: User", "confirm: User, arguments: {id: {schema: {maximum: 1}}}", 1))
	u.post(path+"/run", "", `"allowed":false`, "ResourceNotAllowed")
	u.Apply(strings.Replace(manifests, "confirm: User", "confirm: Approver", 1))
	u.post(path+"/run", "", `"reason":"ConfirmationRequired"`, `"confirm":"Approver"`)
	u.Apply(strings.Replace(manifests, "confirm: User", "confirm: None", 1))
	u.post(path+"/run", "", `"allowed":true`)
	u.post(path+"/run", "", `"allowed":false`, "already run once")
}

func TestArgumentsWithAMaskedSecretAreNotRunByID(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	const call = `{"server":"app","tool":"send_email","arguments":{"site":"read-only-account"}}`
	path := "/v1/confirmations/" + u.post("/v1/check", call).Confirmation
	u.post(path, `{"approve":true}`)
	u.post(path+"/run", "", `"allowed":false`, "does not cover these arguments")
	u.post("/v1/check", call, `"allowed":true`)
}

func TestUserCanReadButNotAnswerAnApproversHold(t *testing.T) {
	u, _ := startEditedSidecar(t, "confirm: User", "confirm: Approver")
	hold := u.post("/v1/confirmations", sendEmail, `"confirm":"Approver"`).Confirmation
	path := "/v1/confirmations/" + hold
	u.requireResponse("POST", path, `{"approve":true}`, http.StatusNotFound)
	answer := store.Answer{User: "lead", Reason: "Wrong customer."}
	testutil.RequireNoError(t, u.Ledger.Approvals.Resolve(t.Context(), "default", hold, answer))
	u.requireResponse("GET", path, "", http.StatusOK, `"state":"Denied"`, `"reason":"Wrong customer."`)
	u.post(path+"/run", "", "ConfirmationDenied", "Wrong customer.")
	u.post("/v1/confirmations", sendEmail, "ConfirmationDenied", hold)
}

func TestApplicationRequestsConfirmationBeforeCall(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	u.post("/v1/confirmations", `{"server":"app","tool":"get_lead"}`, `"allowed":true`, `"confirm":"None"`)
	path := "/v1/confirmations/" + u.post("/v1/confirmations", sendEmail).Confirmation
	u.requireResponse("POST", path, `{"approve":false,"reason":"`+strings.Repeat("x", 1001)+`"}`, http.StatusBadRequest)
	u.post(path, `{"approve":false,"reason":"Use the other address."}`)
	u.post("/v1/check", sendEmail, "ConfirmationDenied", "Use the other address.")

	// The application, unlike the model, may ask its user again.
	hold := u.post("/v1/confirmations", sendEmail, "ConfirmationRequired").Confirmation
	u.post("/v1/confirmations/"+hold, `{"approve":true}`)
	u.post("/v1/confirmations", sendEmail, `"allowed":false`, hold)
	u.post("/v1/check", sendEmail, `"allowed":true`)
	testutil.AssertEqual(t, "decisions", []string{"hold", "deny", "hold", "hold", "allow"}, u.listDecisions())
}
