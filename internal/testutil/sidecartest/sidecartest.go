// Package sidecartest runs the real sidecar inside a test.
package sidecartest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/cli/localproxy"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar"
	"toolremit.dev/toolremit/internal/testutil"
)

// Sidecar is a running sidecar. It stops when the test ends.
type Sidecar struct {
	*localproxy.Proxy
	URL string

	t                   testing.TB
	manifests, auditLog string
}

// Start enforces manifests for the agent default/agent.
func Start(t testing.TB, manifests string) *Sidecar {
	t.Helper()
	return StartAs(t, policy.Agent{Namespace: "default", ServiceAccount: "agent"}, manifests)
}

// StartAs is Start for any agent.
func StartAs(t testing.TB, agent policy.Agent, manifests string) *Sidecar {
	t.Helper()
	dir := t.TempDir()
	s := &Sidecar{t: t, manifests: filepath.Join(dir, "policy.yaml"), auditLog: filepath.Join(dir, "audit.jsonl")}
	testutil.RequireNoError(s.t, os.WriteFile(s.manifests, []byte(manifests), 0o600))
	listener, err := sidecar.Listen("127.0.0.1:0")
	testutil.RequireNoError(s.t, err)
	s.URL = "http://" + listener.Addr().String()
	config := localproxy.Config{Paths: []string{s.manifests}, Agent: agent, AuditFile: s.auditLog}
	s.Proxy, err = localproxy.New(t.Context(), config, listener)
	testutil.RequireNoError(s.t, err)

	loaded := s.Enforcer.Changed()
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx) }()
	t.Cleanup(func() {
		// A connection that was opened and never used would delay the sidecar's drain.
		http.DefaultClient.CloseIdleConnections()
		stop()
		if err := <-stopped; err != nil {
			t.Errorf("the sidecar stopped with: %v", err)
		}
	})
	s.waitForPolicy(loaded)
	return s
}

// Apply replaces the manifests with ones whose policy differs, and waits until the sidecar enforces it.
func (s *Sidecar) Apply(manifests string) {
	s.t.Helper()
	changed := s.Enforcer.Changed()
	testutil.RequireNoError(s.t, os.WriteFile(s.manifests+".new", []byte(manifests), 0o600))
	testutil.RequireNoError(s.t, os.Rename(s.manifests+".new", s.manifests))
	s.waitForPolicy(changed)
}

// Records returns the audit trail so far.
func (s *Sidecar) Records() []*audit.Record {
	s.t.Helper()
	data, err := os.ReadFile(s.auditLog)
	testutil.RequireNoError(s.t, err)
	var records []*audit.Record
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		record, err := audit.Parse(line)
		testutil.RequireNoError(s.t, err)
		records = append(records, record)
	}
	return records
}

// Do sends a request, with headers given as names and values in turn, and returns the response's status and body.
func (s *Sidecar) Do(method, path, body string, headers ...string) (int, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	testutil.RequireNoError(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	testutil.RequireNoError(s.t, err)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	testutil.RequireNoError(s.t, err)
	return response.StatusCode, string(responseBody)
}

func (s *Sidecar) waitForPolicy(changed <-chan struct{}) {
	s.t.Helper()
	select {
	case <-changed:
	case <-time.After(time.Minute):
		s.t.Fatal("the sidecar applied no new policy within 1 minute")
	}
}
