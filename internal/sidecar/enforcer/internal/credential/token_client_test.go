package credential

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
)

type tokenFixture struct {
	t            *testing.T
	store        *Store
	spec         v1alpha1.OAuth2Credential
	now          time.Time
	requestCount atomic.Int32
}

// newTokenFixture starts a token endpoint. It grants a token for 24 hours unless getError returns a status.
func newTokenFixture(t *testing.T, getError func(http.Header, *http.Request) (status int, code string)) *tokenFixture {
	f := &tokenFixture{t: t, store: NewStore(nil), now: time.Now()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count := f.requestCount.Add(1)
		w.Header().Set("Content-Type", "application/json")
		if status, code := getError(w.Header(), r); status != 0 {
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error":%q}`, code)
			return
		}
		fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":86400}`, count)
	}))
	t.Cleanup(server.Close)
	f.spec = v1alpha1.OAuth2Credential{TokenURL: server.URL, ClientID: "client", Flow: v1alpha1.FlowTokenExchange}
	return f
}

func (f *tokenFixture) getProvider() Provider {
	return oauth2Provider{tokens: f.store.tokens, client: f.store.client, spec: &f.spec, secret: "client-secret"}
}

// assertResult advances the clock, and checks the token or error message and the total request count.
func (f *tokenFixture) assertResult(elapsed time.Duration, user, expected string, expectedCount int32) {
	f.t.Helper()
	f.now = f.now.Add(elapsed)
	signer, err := f.getProvider().GetSigner(f.t.Context(), &User{Token: user}, f.now)
	actual := signer.Token
	if err != nil {
		actual = err.Error()
	}
	if count := f.requestCount.Load(); actual != expected || count != expectedCount {
		f.t.Fatalf("got %q after %d requests, expected %q after %d", actual, count, expected, expectedCount)
	}
}

func TestEvictionIsRateLimited(t *testing.T) {
	f := newTokenFixture(t, func(http.Header, *http.Request) (int, string) { return 0, "" })
	f.assertResult(0, "ada", "token-1", 1)
	for _, step := range []struct {
		elapsed           time.Duration
		rejected, current int32
	}{
		{0, 1, 2}, {4 * time.Second, 2, 2}, {time.Second, 2, 3}, {9 * time.Second, 3, 3}, {time.Second, 3, 4},
		{time.Hour, 1, 4}, {0, 4, 5}, {5 * time.Second, 5, 6},
	} {
		f.now = f.now.Add(step.elapsed)
		f.getProvider().ReportRejected(Signer{Token: fmt.Sprint("token-", step.rejected)}, f.now)
		f.assertResult(0, "ada", fmt.Sprint("token-", step.current), step.current)
	}
}

func TestRetryAfterBlocksRequestsForAllUsers(t *testing.T) {
	var isRecovered atomic.Bool
	f := newTokenFixture(t, func(header http.Header, _ *http.Request) (int, string) {
		if isRecovered.Load() {
			return 0, ""
		}
		header.Set("Retry-After", "120")
		return http.StatusTooManyRequests, "slow_down"
	})
	f.assertResult(0, "ada",
		"the token endpoint responded with status 429 slow_down; the next token request is in 2m0s", 1)
	isRecovered.Store(true)
	_, err := f.getProvider().GetSigner(t.Context(), &User{Token: "bob"}, f.now.Add(119*time.Second))
	if err == nil || f.requestCount.Load() != 1 {
		t.Fatalf("got %v after %d requests, expected an error after 1", err, f.requestCount.Load())
	}
	f.assertResult(3*time.Minute, "bob", "token-2", 2)
}

func TestRepeatedFailuresBackOffForOneUserOnly(t *testing.T) {
	f := newTokenFixture(t, func(_ http.Header, r *http.Request) (int, string) {
		if r.FormValue("subject_token") == "ada" {
			return http.StatusBadRequest, "invalid_grant"
		}
		return 0, ""
	})
	const cause = "the token endpoint responded with status 400 invalid_grant"
	f.assertResult(0, "bob", "token-1", 1)
	f.assertResult(0, "ada", cause, 2)
	for i, delay := range []string{"1s", "2s", "4s", "8s", "16s", "30s", "30s"} {
		f.assertResult(time.Minute, "ada", cause+"; the next token request is in "+delay, int32(3+i))
	}
	f.assertResult(0, "eve", "token-10", 10)
}

func TestTokenErrorNamesRealCause(t *testing.T) {
	for _, c := range []struct {
		acceptsBasic  bool
		code          string
		expectedCount int32
	}{
		{true, "invalid_scope", 1}, {true, "invalid_grant", 2}, {false, "invalid_scope", 2},
		{false, "invalid_grant", 2},
	} {
		f := newTokenFixture(t, func(_ http.Header, r *http.Request) (int, string) {
			if _, _, isBasic := r.BasicAuth(); isBasic != c.acceptsBasic {
				return http.StatusUnauthorized, "invalid_client"
			}
			return http.StatusBadRequest, c.code
		})
		f.assertResult(0, "ada", "the token endpoint responded with status 400 "+c.code, c.expectedCount)
	}
}

func TestAuthStyleIsDetectedOnce(t *testing.T) {
	f := newTokenFixture(t, func(_ http.Header, r *http.Request) (int, string) {
		if r.FormValue("client_secret") != "client-secret" {
			return http.StatusUnauthorized, "invalid_client"
		}
		return 0, ""
	})
	f.assertResult(0, "ada", "token-2", 2)
	f.assertResult(0, "bob", "token-3", 3)
}
