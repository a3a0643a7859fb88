package checkapi_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: app}
spec:
  protocol: Local
  tools:
  - {name: get_lead, description: Reads a lead., action: read,
      inputSchema: &in {type: object, properties: {site: {type: string}, id: {type: integer}}}}
  - {name: send_email, action: write, inputSchema: *in}
  - {name: purge, action: delete}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: read}
spec:
  server: app
  credential: {secret: {name: reader, key: dsn}}
  rules: [{tools: [get_lead], actions: [read], arguments: {site: {bind: user.site}}, redact: {fields: [phone]}}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: write}
spec: {server: app, rules: [{tools: [send_email], actions: [write], confirm: User}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [agent], user: {trustHeader: true}, permissions: [read, write]}
---
apiVersion: v1
kind: Secret
metadata: {name: reader, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: caller}}
stringData: {dsn: read-only-account}
`

type responseFields struct{ Call, Confirmation, Credential string }

type user struct {
	*sidecartest.Sidecar
	t    *testing.T
	name string
}

// requireResponse sends a request, and requires the status and each of texts in the response.
func (u user) requireResponse(method, path, body string, status int, texts ...string) (response responseFields) {
	u.t.Helper()
	actual, text := u.Do(method, path, body, "Remit-User", `{"sub":"`+u.name+`","site":"eu"}`)
	for _, expected := range append(texts, "") {
		if actual != status || !strings.Contains(text, expected) {
			u.t.Fatalf("%s %s: got %d %s, expected %d with %s", method, path, actual, text, status, expected)
		}
	}
	testutil.RequireNoError(u.t, json.Unmarshal([]byte(text), &response))
	return response
}

func startSidecarWithUsers(t *testing.T) (user, user) {
	s := sidecartest.Start(t, manifests)
	return user{Sidecar: s, t: t, name: "user-1"}, user{Sidecar: s, t: t, name: "user-2"}
}

func TestToolsAreListedInEachFormat(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	for format, expected := range map[string]string{
		"": `"inputSchema":{`, "anthropic": `"input_schema":{`,
		"openai-chat":      `{"type":"function","function":{"name":"get_lead"`,
		"openai-responses": `{"type":"function","name":"get_lead"`,
	} {
		u.requireResponse("GET", "/v1/tools?server=app&format="+format, "", http.StatusOK, expected, "Reads a lead.",
			"send_email")
	}
	_, text := u.Do("GET", "/v1/tools?server=app", "", "Remit-User", `{"sub":"user-1"}`)
	if strings.Contains(text, "purge") || strings.Count(text, `"site"`) != 1 {
		t.Errorf("a forbidden tool or a bound argument is shown: %s, expected no purge, and site once", text)
	}
	u.requireResponse("GET", "/v1/tools?server=other", "", http.StatusOK, `{"tools":[]}`)
	u.requireResponse("GET", "/v1/tools", "", http.StatusBadRequest, "server=NAME")
}

func TestResultOfCheckedCallIsRedactedAndRecordedOnce(t *testing.T) {
	u, other := startSidecarWithUsers(t)
	call := u.requireResponse("POST", "/v1/check",
		`{"server":"app","tool":"get_lead","arguments":{"id":9007199254740993}}`, http.StatusOK,
		`"allowed":true`, `"arguments":{"id":9007199254740993,"site":"eu"}`, `"credential":"read-only-account"`).Call
	path := "/v1/calls/" + call + "/result"
	result := `{"result":{"phone":"555-0100","note":"read-only-account"}}`
	other.requireResponse("POST", path, result, http.StatusNotFound)
	if _, filtered := u.Do("POST", path, result, "Remit-User", `{"sub":"user-1"}`); !strings.Contains(filtered,
		"phone") || strings.Contains(filtered, "555") {
		t.Errorf("got the result %s, expected a redacted phone", filtered)
	}
	u.requireResponse("POST", path, result, http.StatusNotFound)
	records := u.Records()
	if recorded := string(records[1].Result); len(records) != 2 || records[1].Call != call ||
		strings.Contains(recorded, "555") || strings.Contains(recorded, "account") {
		t.Errorf("got %d records and the result %s, expected 2 and a masked result", len(records), recorded)
	}
}

func TestResultMayContainUnpairedSurrogate(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	call := u.requireResponse("POST", "/v1/check", `{"server":"app","tool":"get_lead"}`, http.StatusOK).Call
	u.requireResponse("POST", "/v1/calls/"+call+"/result", `{"result":{"phone":"555-0100","note":"cut \ud83d"}}`,
		http.StatusOK, "[REDACTED]", "cut \uFFFD")
	if records := u.Records(); len(records) != 2 {
		t.Errorf("got %d records, expected 2: a decision and a result", len(records))
	}
}

func TestDeniedCheckReturnsNoCredential(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	if u.requireResponse("POST", "/v1/check", `{"server":"app","tool":"get_lead","arguments":{"site":"us"}}`,
		http.StatusOK,
		`"allowed":false`, `"reason":"ResourceNotAllowed"`).Credential != "" {
		t.Error("the denied check returned a credential, expected none")
	}
	for _, body := range []string{
		``, `[]`, `{"server":"app"}`, `{"server":"app","tool":"get_lead","args":{}}`,
		`{"server":"app","tool":"purge","Tool":"get_lead"}`,
		`{"server":"app","tool":"get_lead","arguments":{"site":"us","site":"eu"}}`,
	} {
		u.requireResponse("POST", "/v1/check", body, http.StatusBadRequest, "InvalidArguments")
	}
	if records := u.Records(); len(records) != 7 {
		t.Errorf("got %d records, expected 7 denials", len(records))
	}
}

func TestUserConfirmsOwnCallOnce(t *testing.T) {
	u, other := startSidecarWithUsers(t)
	const send = `{"server":"app","tool":"send_email","arguments":{"id":1}}`
	hold := u.requireResponse("POST", "/v1/check", send, http.StatusOK, "ConfirmationRequired").Confirmation
	u.requireResponse("GET", "/v1/confirmations", "", http.StatusOK, hold, `"arguments":{"id":1}`)
	other.requireResponse("GET", "/v1/confirmations", "", http.StatusOK, `{"confirmations":[]}`)
	other.requireResponse("POST", "/v1/confirmations/"+hold, `{"approve":true}`, http.StatusNotFound)
	u.requireResponse("POST", "/v1/confirmations/"+hold, `{}`, http.StatusBadRequest)
	u.requireResponse("POST", "/v1/confirmations/"+hold, `{"approve":true}`, http.StatusOK)
	other.requireResponse("POST", "/v1/check", send, http.StatusOK, "ConfirmationRequired")
	u.requireResponse("POST", "/v1/check", send, http.StatusOK, `"allowed":true`)
	hold = u.requireResponse("POST", "/v1/check", send, http.StatusOK, "ConfirmationRequired").Confirmation
	u.requireResponse("POST", "/v1/confirmations/"+hold, `{"approve":false}`, http.StatusOK)
	u.requireResponse("POST", "/v1/check", send, http.StatusOK, "ConfirmationDenied")
}

func TestHoldEscapesInvisibleCharacters(t *testing.T) {
	u, _ := startSidecarWithUsers(t)
	u.requireResponse("POST", "/v1/check", `{"server":"app","tool":"send_email","arguments":{"site":"a`+"\u202e"+
		`b"}}`, http.StatusOK, "ConfirmationRequired")
	u.requireResponse("GET", "/v1/confirmations", "", http.StatusOK, `"site":"a\u202eb"`)
}
