//go:build integration

package faults

import (
	"crypto/ed25519"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const guardAudience = "http://guard.test/mcp"

// stdioServer responds to initialize, and to each later line with a result of 30 MB. It streams its input and its
// output, since it shares the guard's cgroup.
const stdioServer = `
read -r line && echo '{"jsonrpc":"2.0","id":1,"result":{"initialized":true}}'
while [ "$(head -n 1 | wc -c)" -gt 0 ]; do
  printf '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done '
  head -c 30000000 /dev/zero | tr '\0' x
  echo '"}]}}'
done`

// startIssuer returns the URL of a key set, and the headers of a request that may call the tool read.
func startIssuer(t *testing.T) (string, http.Header) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	privateKey := jose.JSONWebKey{Key: key, KeyID: "test", Algorithm: string(jose.EdDSA), Use: "sig"}
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{privateKey.Public()}})
	}))
	t.Cleanup(issuer.Close)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: privateKey}, nil)
	testutil.RequireNoError(t, err)
	token, err := jwt.Signed(signer).Claims(map[string]any{
		"iss": issuer.URL, "aud": guardAudience, "sub": "system:serviceaccount:default:bot", "scope": "read:read",
		"exp": time.Now().Add(time.Hour).Unix(),
	}).Serialize()
	testutil.RequireNoError(t, err)
	return issuer.URL, http.Header{"Authorization": {"Bearer " + token}}
}

func TestGuardStaysWithinItsMemoryLimit(t *testing.T) {
	program := testenv.BuildProgram(t, "./cmd/remit")
	issuer, header := startIssuer(t)
	// No flag or variable gives the guard its memory limit, as in the manual's example.
	startGuard := func(arguments ...string) (*testenv.Process, string) {
		address := testenv.FindFreeAddress(t)
		guard := testenv.StartProcess(t, []string{"PATH=" + os.Getenv("PATH")}, slices.Concat(
			createMemoryCgroup(t).getWrapper(),
			[]string{program, "guard", "--listen", address, "--audience", guardAudience, "--agent", "default/bot"},
			[]string{"--issuer", issuer, "--jwks-url", issuer}, arguments)...)
		waitUntilHealthy(t, guard, "http://"+address+"/healthz")
		return guard, "http://" + address
	}
	small := buildCall("read", "{}")
	large := buildCall("read", `{"data":`+buildString(15<<20)+"}")

	for _, l := range []load{
		{name: "large stdio results", path: "/", body: small, count: 8, expected: "done"},
		{name: "large stdio requests and results", path: "/", body: large, count: 16, expected: "done"},
	} {
		guard, url := startGuard("--", "/bin/sh", "-c", stdioServer)
		assertPeakRSS(t, l.name, guard, func(t *testing.T) {
			l.run(t, url, func(int) http.Header {
				_, initialized := sendRequest(http.DefaultClient, url,
					`{"jsonrpc":"2.0","id":1,"method":"initialize"}`, header)
				return http.Header{
					"Authorization":  header["Authorization"],
					"Mcp-Session-Id": initialized["Mcp-Session-Id"],
				}
			})
		})
	}

	guard, url := startGuard("--upstream", startUpstream(t, 200*time.Millisecond))
	for _, l := range []load{
		{name: "large HTTP requests", path: "/", body: large, count: 16, expected: "done"},
		{
			name:     "large HTTP results",
			path:     "/",
			body:     buildCall("read", `{"response":"large"}`),
			count:    16,
			expected: "done",
		},
		{name: "thousands of small calls", path: "/", body: small, count: 6000, expected: "done"},
	} {
		assertPeakRSS(t, l.name, guard, func(t *testing.T) { l.run(t, url, func(int) http.Header { return header }) })
	}
}
