package httpclient

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"
)

func TestIsNotSentIsTrueOnlyBeforeAConnectionExists(t *testing.T) {
	abort := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	aborting := httptest.NewServer(abort)
	defer aborting.Close()
	untrusted := httptest.NewUnstartedServer(abort)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed := httptest.NewServer(abort)
	closed.Close()
	canceled, cancel := context.WithCancel(t.Context())
	cancel()

	for name, testCase := range map[string]struct {
		ctx      context.Context
		url      string
		expected bool
	}{
		"closed port":           {t.Context(), closed.URL, true},
		"untrusted certificate": {t.Context(), untrusted.URL, true},
		"canceled context":      {canceled, aborting.URL, true},
		"aborted response":      {t.Context(), aborting.URL, false},
	} {
		// A body above maxDirectRequestBytes goes through http.Transport.
		for _, bodySize := range []int{1, maxDirectRequestBytes + 1} {
			target, _ := url.Parse(testCase.url)
			response, err := Send(testCase.ctx, &Request{
				Method: http.MethodPost, URL: target, Header: http.Header{},
				Body: make([]byte, bodySize), Timeout: time.Minute,
			})
			if err == nil {
				response.Body.Close()
			}
			if err == nil || IsNotSent(err) != testCase.expected {
				t.Errorf("%s, %d bytes: got error %v, expected IsNotSent=%t", name, bodySize, err, testCase.expected)
			}
		}
	}
}
