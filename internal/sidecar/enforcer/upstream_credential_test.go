package enforcer_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

func TestCredentialIsMaskedInEveryPartOfResponse(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for name, rawResponse := range map[string]string{
		"status line":   "s3cr3t%2fKey+With=odd\r\n\r\n",
		"status code":   "HTTP/1.1 s3cr3t/Key With=odd\r\n\r\n",
		"reason phrase": "HTTP/1.1 400 s3cr3t/Key+With=odd\r\nContent-Length: 0\r\n\r\n",
		"header line":   "HTTP/1.1 200 OK\r\ns3cr3t/Key+With\r\n\r\n",
		"header name":   "HTTP/1.1 200 OK\r\nX-s3cr3t%2FKey+With%3Dodd: 1\r\nContent-Length: 0\r\n\r\n",
		"header value":  "HTTP/1.1 200 OK\r\nLocation: /?k=s3cr3t/Key%2BWith%3Dodd\r\nContent-Length: 0\r\n\r\n",
		"chunks":        chunked + "d\r\ns3cr3t/Key\\u0\r\nb\r\n02BWith=odd\r\n0\r\n\r\n",
		"trailer":       chunked + "0\r\ns3cr3t/Key+With=odd\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			manifests := manifestSpec{
				permission:     withSecret,
				extraManifests: renderSecret("s3cr3t/Key+With=odd", "$URL"),
			}
			r := startFixture(t, manifests, func(w http.ResponseWriter, _ *http.Request) {
				connection, _, _ := http.NewResponseController(w).Hijack()
				defer connection.Close()
				_, _ = io.WriteString(connection, rawResponse)
			})
			upstream, _ := r.Enforcer.Connector.Connect(t.Context(), r.identifyCaller(), "crm")
			var visible string
			response, err := upstream.Send(t.Context(), enforcer.UpstreamRequest{Method: http.MethodGet})
			if err == nil {
				defer response.Body.Close()
				var body []byte
				body, err = io.ReadAll(response.Body)
				visible = fmt.Sprint(response.Status, response.Header, string(body))
			}
			if visible += fmt.Sprint(err); strings.Contains(strings.ToLower(visible), "s3cr3t") {
				t.Errorf("the adapter received %s, expected no part of the credential", visible)
			}
		})
	}
}

var oauthManifests = manifestSpec{
	permission: `credential: {oauth2: {tokenURL: "$URL/token", clientID: bot, clientSecret: {name: key, ` +
		`key: token}}}, ` +
		readAll,
	extraManifests: renderSecret("a-client-secret", "$URL"),
}

func TestRejectedOAuthTokenIsEvicted(t *testing.T) {
	var tokenCount atomic.Int32
	r := startFixture(t, oauthManifests, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":86400}`, tokenCount.Add(1))
		case r.Header.Get("Authorization") == "Bearer token-1":
			http.Error(w, "revoked", http.StatusUnauthorized)
		default:
			fmt.Fprint(w, "accepted")
		}
	})
	for _, expected := range []string{"revoked\n", "accepted", "accepted"} {
		if actual := r.requireAllowed("get", ""); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
	if count := tokenCount.Load(); count != 2 {
		t.Errorf("%d tokens were requested, expected 2", count)
	}
}

func TestThrottledTokenEndpointGetsOneRequest(t *testing.T) {
	var requestCount atomic.Int32
	r := startFixture(t, oauthManifests, func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		w.Header().Set("Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for range 5 {
		denial := r.requireDenied(policy.Unavailable, "get", "")
		if !strings.Contains(denial.Message, "status 429") || denial.RetryAfter < time.Minute {
			t.Errorf("got %+v, expected status 429 in the message and RetryAfter", denial)
		}
	}
	if count := requestCount.Load(); count != 1 {
		t.Errorf("the token endpoint received %d requests, expected 1", count)
	}
}
