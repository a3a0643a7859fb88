package enforcer_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const withSecret = `credential: {secret: {name: key, key: token}}, ` + readAll

func TestUpstreamReceivesOnlyPermissionCredential(t *testing.T) {
	var actual http.Header
	r := startFixture(t, manifestSpec{
		server:         `headers: {X-Tenant: eu}`,
		permission:     withSecret,
		extraManifests: renderSecret("the-read-key", "$URL"),
	},
		func(_ http.ResponseWriter, r *http.Request) { actual = r.Header })
	r.requireAllowed("get", "", "Authorization", "Bearer own", "X-Api-Key", "own", "Cookie", "own", "X-Tenant",
		"own", "Accept-Encoding", "own",
		"Remit-User", "own", "Remit-User-Token", "own", "Remit-Session", "own")
	if actual.Get("Authorization") != "Bearer the-read-key" || actual.Get("X-Tenant") != "eu" ||
		strings.Contains(fmt.Sprint(actual), "own") {
		t.Errorf("the upstream got %v, expected the-read-key, X-Tenant: eu and no value of the agent's own", actual)
	}
}

func TestEchoedCredentialIsMaskedInResponseAndRecords(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission:     withSecret,
		extraManifests: renderSecret("the-read-key", "$URL"),
	}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Debug", r.Header.Get("Authorization"))
		fmt.Fprintf(w, `{"error":"bad token %s"}`, r.Header.Get("Authorization"))
	})
	token := "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ1c2VyLTEifQ." + strings.Repeat("a-user-token", 7)
	body := r.requireAllowed("get", `{"id":"`+token+`"}`, userToken, token)
	r.requireDenied(policy.ToolNotAllowed, token, `"`+token, userToken, token)
	unsent, _ := r.Enforcer.Authorizer.BeginCall(t.Context(), r.identifyCaller(userToken, token), newRequest("get", ""))
	body += unsent.CancelUnsent(policy.InvalidArguments, "cannot send "+token).Message
	upstream, _ := r.Enforcer.Connector.Connect(t.Context(), r.identifyCaller(), "crm")
	response := testutil.Must(upstream.Send(t.Context(), enforcer.UpstreamRequest{Method: http.MethodGet}))(t)
	defer response.Body.Close()
	if text := body + r.readTrail() + response.Header.Get("X-Debug"); strings.Contains(text, "the-read-key") ||
		strings.Contains(text, "a-user-token") {
		t.Errorf("leaked: %s, expected neither the-read-key nor a-user-token", text)
	}
}

func TestSecretEchoedInBase64IsMasked(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission:     withSecret,
		extraManifests: renderSecret("the-read-key", "$URL"),
	}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, base64.StdEncoding.EncodeToString([]byte(r.Header.Get("Authorization"))))
	})
	testutil.AssertEqual(t, "body", "QmVhcmVyIH***************Q==", r.requireAllowed("get", ""))
}

func TestTokenEchoedInBase64IsMasked(t *testing.T) {
	provider := oidctest.Start(t)
	for kind, s := range map[string]manifestSpec{
		"issued": {permission: readAll},
		"oauth2": newOAuth2Spec(provider, "ClientCredentials", oidctest.ClientSecret, ""),
	} {
		r := startFixture(t, s, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, base64.StdEncoding.EncodeToString([]byte(r.Header.Get("Authorization"))))
		})
		if body := r.requireAllowed("get", ""); !strings.HasPrefix(body, "QmVhcmVy") ||
			strings.Count(body, "*") < 64*4/3-1 {
			t.Errorf("%s: got %s, expected the prefix QmVhcmVy and at least %d asterisks", kind, body, 64*4/3-1)
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	redirectTarget := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the redirect target received a request, expected none")
	}))
	defer redirectTarget.Close()
	startFixture(t, manifestSpec{permission: readAll},
		http.RedirectHandler(redirectTarget.URL, http.StatusTemporaryRedirect).ServeHTTP).requireAllowed("get", "")
}

func TestPathMustStayBelowServerURL(t *testing.T) {
	r := startFixture(t, manifestSpec{permission: readAll}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RequestURI)
	})
	upstream, _ := r.Enforcer.Connector.Connect(t.Context(), r.identifyCaller(), "crm")
	for path, expected := range map[string]string{
		"/a%2Fb":  "/mcp/a%2Fb",
		"/../x":   "",
		"/%2e%2e": "",
		"@host/":  "",
		"/a b":    "",
	} {
		var actual []byte
		if response, err := upstream.Send(t.Context(), enforcer.UpstreamRequest{
			Method: http.MethodGet, Path: path,
		}); err == nil {
			actual, _ = io.ReadAll(response.Body)
		}
		if string(actual) != expected {
			t.Errorf("the path %s produced the request URI %q, expected %q", path, actual, expected)
		}
	}
}

func TestUpstreamFailureIsReportedAndRecorded(t *testing.T) {
	writeSlowly := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = io.WriteString(w, " ")
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	}
	for name, c := range map[string]struct {
		timeout, cause string
		upstream       http.HandlerFunc
	}{
		"hangs": {"200ms", "timeout of 200ms", func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			<-r.Context().Done()
		}},
		"slow body": {"200ms", "timeout of 200ms", writeSlowly},
		"resets": {"1m", "may or may not", func(http.ResponseWriter, *http.Request) {
			panic(http.ErrAbortHandler)
		}},
		"compressed body": {"1m", "Content-Encoding", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "compress")
			_, _ = w.Write([]byte{0})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := startFixture(t, manifestSpec{server: "timeout: " + c.timeout, permission: readAll}, c.upstream)
			if denial := r.requireDenied(policy.Unavailable, "get", ""); !strings.Contains(denial.Message, c.cause) {
				t.Errorf("got the message %q, expected it to contain %q", denial.Message, c.cause)
			}
			testutil.AssertEqual(t, "records", []string{"allow", "error Unavailable"}, summarizeRecords(r.Records()))
		})
	}
}

func TestOnlyTheCABundleIsTrusted(t *testing.T) {
	server := httptest.NewUnstartedServer(newTextHandler("secure"))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	r := fixture{Sidecar: sidecartest.Start(t, manifestSpec{permission: readAll}.renderManifests(server.URL)), t: t}
	r.requireDenied(policy.Unavailable, "get", "")
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	r.Apply(manifestSpec{server: fmt.Sprintf("caBundle: %q", bundle), permission: readAll}.renderManifests(server.URL))
	testutil.AssertEqual(t, "body", "secure", r.requireAllowed("get", ""))
}

func TestTokenIsMaskedWithoutItsScheme(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission:     `credential: {secret: {name: key, key: token, header: Authorization}}, ` + readAll,
		extraManifests: renderSecret("Token the-read-key", "$URL"),
	},
		newTextHandler("the-read-key has expired"))
	testutil.AssertEqual(t, "body", "************ has expired", r.requireAllowed("get", ""))
}

func TestWriteByGETIsNotRetriedAfterConnectionReset(t *testing.T) {
	var requests atomic.Int32
	r := startFixture(t, manifestSpec{
		permission: `rules: [{tools: [put], actions: [write], confirm: None}]`,
	}, func(_ http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			t.Errorf("the request has a body: %v, expected ContentLength 0", r.TransferEncoding)
		}
		// The transport retries only on a reused connection.
		if requests.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	for _, expectResponse := range []bool{true, false} {
		call, _ := r.beginCall(newRequest("put", ""))
		if _, err := call.Upstream.Send(t.Context(),
			enforcer.UpstreamRequest{Method: http.MethodGet}); (err == nil) != expectResponse {
			t.Errorf("after %d requests Send returned the error %v, expected err == nil to be %t",
				requests.Load(), err, expectResponse)
		}
	}
}
