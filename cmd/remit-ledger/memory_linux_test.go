//go:build long

package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// Three namespaces send the largest requests of each kind at once, and read the largest pages.
func TestLargestRequestsFitChartMemoryLimit(t *testing.T) {
	const limit, batchSize = 512 << 20, ledgerapi.MaxRequestBytes/ledgerapi.MaxRecordBytes - 1
	s := testenv.StartControlPlane(t)
	unlimited := s.StartLedger(t, t.TempDir())
	unlimited.Terminate(syscall.SIGTERM)
	address := testenv.FindFreeAddress(t)
	health := testenv.FindFreeAddress(t)
	ledger := testenv.StartProcess(t, []string{fmt.Sprint(memory.Env, "=", limit)},
		append(unlimited.Args, "--listen-address", address, "--health-address", health)...)
	testenv.WaitUntil(t, func() error { _, err := testenv.GetBody("http://" + health + "/readyz"); return err })
	httpClient, err := rest.HTTPClientFor(&rest.Config{CAFile: s.LedgerCA})
	testutil.RequireNoError(t, err)
	send := func(method, path, token string, body []byte, expected int) {
		request, _ := http.NewRequestWithContext(t.Context(), method, "https://"+address+path, bytes.NewReader(body))
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
		request.Header.Set(ledgerapi.HeaderToken, strings.TrimSpace(token))
		response, err := httpClient.Do(request)
		if err != nil {
			t.Error(err)
			return
		}
		defer response.Body.Close()
		if responseBody, _ := io.ReadAll(response.Body); response.StatusCode != expected {
			t.Errorf("%s got %s: %.200s, expected StatusCode %v", path, response.Status, responseBody, expected)
		}
	}
	// Empty labels use the most memory for their size, and arguments are the longest single value.
	labels := `"labels":[` + strings.Repeat(`"",`, ledgerapi.MaxRecordBytes/3-200) + `""]`
	arguments := `"arguments":"` + strings.Repeat("x", ledgerapi.MaxRecordBytes-600) + `"`
	record := func(member string) string { return `{"type":"decision","call":"` + rand.Text() + `",` + member + `}` }

	var load sync.WaitGroup
	for range 3 {
		n := newTenant(t, s)
		sidecar, err := os.ReadFile(n.CreateDefaultAgent(t, n.namespace, "bot").LedgerTokenFile)
		testutil.RequireNoError(t, err)
		ship := func(member string) {
			body := []byte(`{"spool":"` + rand.Text() + `"}` + "\n")
			for range batchSize {
				body = ledgerapi.AppendFrame(body, ledgerapi.FrameRecord, func(b []byte) []byte {
					return append(b, record(member)...)
				})
			}
			send(http.MethodPost, ledgerapi.PathShip, string(sidecar), body, http.StatusOK)
		}
		ship(arguments)
		auditor, err := n.runKubectl("create", "token", ledgerapi.AuditorServiceAccount, "--audience",
			ledgerapi.AuditAudience)
		testutil.RequireNoError(t, err)
		read := func() {
			send(http.MethodGet, ledgerapi.PathCalls+"?q="+
				url.QueryEscape(`{"oldestFirst":true,"namespace":"`+n.namespace+`"}`), auditor, nil, http.StatusOK)
		}
		admit := func() {
			var calls []string
			for range batchSize {
				calls = append(calls, `{"record":`+record(arguments)+`}`)
			}
			send(http.MethodPost, ledgerapi.PathAdmit, string(sidecar),
				[]byte(`{"calls":[`+strings.Join(calls, ",")+`]}`), http.StatusOK)
		}
		label := func() {
			send(http.MethodPost, ledgerapi.PathAddLabels, string(sidecar),
				[]byte(`{"labels":["`+strings.Repeat("x", ledgerapi.MaxRequestBytes-20)+`"]}`), http.StatusBadRequest)
		}
		for _, work := range []func(){func() { ship(labels) }, func() { ship(arguments) }, admit, label, read, read} {
			load.Go(func() {
				for range 2 {
					work()
				}
			})
		}
	}
	load.Wait()
	peak := ledger.ReadMemoryMiB(t, "VmHWM")
	t.Logf("the peak was %.0f MiB", peak)
	if peak > limit>>20 {
		t.Error("peak memory (VmHWM) exceeds the limit, expected at most 512 MiB")
	}
}
