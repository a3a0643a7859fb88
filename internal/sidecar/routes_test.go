package sidecar_test

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/sidecar"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func TestCrossOriginRequestsAreDenied(t *testing.T) {
	s := sidecartest.Start(t, "")
	port := s.URL[strings.LastIndex(s.URL, ":"):]
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Host", "localhost" + port, http.StatusOK},
		{"Host", "[::1]" + port, http.StatusOK},
		{"Origin", "http://localhost" + port, http.StatusOK},
		{"Host", "rebound.example" + port, http.StatusForbidden},
		{"Host", "localhost.example", http.StatusForbidden},
		{"Origin", "http://page.example" + port, http.StatusForbidden},
		{"Origin", "http://localhost:1", http.StatusForbidden},
		{"Origin", "null", http.StatusForbidden},
		{"Sec-Fetch-Site", "cross-site", http.StatusForbidden},
	} {
		if status, _ := s.Do("GET", "/v1/tools?server=crm", "", c.header, c.value); status != c.status {
			t.Errorf("%s: %s: got status %d, expected %d", c.header, c.value, status, c.status)
		}
	}
}

func TestListenRequiresLoopbackAddress(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := sidecar.Listen(address); err == nil || !strings.Contains(err.Error(), "loopback") {
			t.Errorf("%s: got %v, expected an error that contains \"loopback\"", address, err)
		}
	}
}

func TestUnknownServerIsDeniedRecordedAndCounted(t *testing.T) {
	s := sidecartest.Start(t, "")
	if status, body := s.Do("GET", "/servers/made-up/items", ""); status != http.StatusForbidden ||
		!strings.Contains(body, `"reason":"ToolNotAllowed"`) {
		t.Errorf("got %d %s, expected status %v and a body that contains \"reason\":\"ToolNotAllowed\"",
			status, body, http.StatusForbidden)
	}
	if records := s.Records(); len(records) != 1 || records[0].Server != "made-up" {
		t.Errorf("recorded %+v, expected 1 record whose Server is \"made-up\"", records)
	}
	_, metrics := s.Do("GET", "/metrics", "")
	if !strings.Contains(metrics, `toolremit_calls_total{decision="deny",reason="ToolNotAllowed",server=""}`) ||
		!strings.Contains(metrics, "toolremit_policy_stale 0") {
		t.Errorf("the metrics are %s, expected a ToolNotAllowed denial and toolremit_policy_stale 0", metrics)
	}
}
