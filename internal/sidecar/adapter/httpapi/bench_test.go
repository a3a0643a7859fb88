package httpapi_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// BenchmarkRequest posts a JSON body and gets it back, directly and through the sidecar.
func BenchmarkRequest(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer server.Close()
	s := sidecartest.Start(b, strings.ReplaceAll(manifests, "$URL", server.URL))
	for _, size := range []int{1 << 10, 1 << 20} {
		body := `{"notes":[` +
			strings.Repeat(`{"by":"user-1","text":"The build fails on the second run, and only on Mondays."},`,
				size/80) + `{}]}`
		for _, via := range [][2]string{{"direct", server.URL}, {"sidecar", s.URL + "/servers/api"}} {
			b.Run(fmt.Sprintf("%dKiB/%s", size>>10, via[0]), func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				for b.Loop() {
					response, err := http.Post(via[1]+"/projects/p/issues?days=7", "application/json",
						strings.NewReader(body))
					if err != nil || response.StatusCode != http.StatusOK {
						b.Fatalf("response = %v, %v, expected status 200", response, err)
					}
					_, _ = io.Copy(io.Discard, response.Body)
					response.Body.Close()
				}
			})
		}
	}
}
