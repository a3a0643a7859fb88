package checkapi_test

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// BenchmarkCheck times a check and the report of its result, which is redacted.
func BenchmarkCheck(b *testing.B) {
	s := sidecartest.Start(b, manifests)
	userHeader := []string{"Remit-User", `{"sub":"user-1","site":"eu"}`}
	for _, size := range []int{1 << 10, 1 << 20} {
		result := `{"result":[` +
			strings.Repeat(`{"id":4711,"phone":"555-0100","note":"Asked about the annual plan on Monday."},`,
				size/78) + `{}]}`
		b.Run(fmt.Sprintf("%dKiB", size>>10), func(b *testing.B) {
			b.SetBytes(int64(len(result)))
			for b.Loop() {
				_, checkBody := s.Do("POST", "/v1/check", `{"server":"app","tool":"get_lead","arguments":{"id":4711}}`,
					userHeader...)
				call, _, _ := strings.Cut(strings.TrimPrefix(checkBody, `{"allowed":true,"call":"`), `"`)
				if status, body := s.Do("POST", "/v1/calls/"+call+"/result", result, userHeader...); status != 200 {
					b.Fatalf("status = %d (%s, after %s), expected 200", status, body, checkBody)
				}
			}
		})
	}
}
