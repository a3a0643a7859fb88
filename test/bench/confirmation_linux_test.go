package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	waitingCallCount = 1000
	// approvalCount of the waiting calls are approved one at a time, and the rest at once.
	approvalCount = 100
	// defaultMemoryLimitMiB is the limit of an injected sidecar.
	defaultMemoryLimitMiB = 256
	maxMedianDelay        = 200 * time.Millisecond
)

// sendAsUser sends a request that may wait, as the user with userIndex, and returns the body or the error's text.
func sendAsUser(method, url, body string, userIndex int) string {
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	request.Header = http.Header{
		"Remit-User":   {fmt.Sprintf(`{"sub":"user-%d","site_id":"eu","role":"staff"}`, userIndex)},
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Remit-Wait": {"600"},
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// BenchmarkWaitingCalls holds MCP calls with 4 KiB of arguments, one for each user. It measures the time from
// sending an approval to the end of the call's response. It does its own timing, and runs once regardless of b.N.
func BenchmarkWaitingCalls(b *testing.B) {
	f := startFixture(b)
	manifests := strings.NewReplacer("actions: [read]", "actions: [read]\n    confirm: User", "maxLength", "minLength").
		Replace(buildManifests(startUpstream(b, buildJSONResponse(1<<10)), 50, ""))
	sidecar := f.startSidecar(b, manifests)
	url := "http://" + sidecar.address
	idleMiB := sidecar.getMemoryMiB("VmRSS")

	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"tool_0","arguments":{"days":7,"query":"` +
		strings.Repeat("q", 4<<10) + `"}}}`
	responses := make([]chan string, waitingCallCount)
	for i := range responses {
		responses[i] = make(chan string, 1)
		go func() { responses[i] <- sendAsUser(http.MethodPost, url+"/servers/crm", call, i) }()
	}
	testenv.WaitUntil(b, func() error {
		metrics := testutil.Must(testenv.GetBody(url + "/metrics"))(b)
		if count := sidecar.parseNumber(metrics, `(?m)^toolremit_waiting_calls (\S+)`); count != waitingCallCount {
			return fmt.Errorf("%v calls wait, expected %d", count, waitingCallCount)
		}
		return nil
	})
	time.Sleep(idleDelay)
	waitingMiB := sidecar.getMemoryMiB("VmRSS")

	approveCall := func(index int) (start time.Time) {
		var listed struct{ Confirmations []struct{ ID string } }
		text := sendAsUser(http.MethodGet, url+"/v1/confirmations", "", index)
		if json.Unmarshal([]byte(text), &listed) != nil || len(listed.Confirmations) != 1 {
			b.Fatalf("got %.300s, expected one hold", text)
		}
		start = time.Now()
		sendAsUser(http.MethodPost, url+"/v1/confirmations/"+listed.Confirmations[0].ID, `{"approve":true}`, index)
		return start
	}
	requireResult := func(index int) {
		if text := <-responses[index]; !strings.Contains(text, `"result"`) || strings.Contains(text, `"isError":true`) {
			b.Fatalf("got %.300s, expected the tool's result", text)
		}
	}
	var delays []time.Duration
	for i := range approvalCount {
		start := approveCall(i)
		requireResult(i)
		delays = append(delays, time.Since(start))
	}
	for i := approvalCount; i < waitingCallCount; i++ {
		approveCall(i)
	}
	for i := approvalCount; i < waitingCallCount; i++ {
		requireResult(i)
	}

	peakMiB, median := sidecar.getMemoryMiB("VmHWM"), computeMedian(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(waitingMiB, "resident-MiB")
	b.ReportMetric(peakMiB, "peak-MiB")
	b.ReportMetric((waitingMiB-idleMiB)*1024/waitingCallCount, "KiB/call")
	b.ReportMetric(median.Seconds()*1000, "median-ms")
	b.ReportMetric(slices.Max(delays).Seconds()*1000, "max-ms")
	if peakMiB > defaultMemoryLimitMiB || median > maxMedianDelay {
		b.Errorf("got a peak of %.0f MiB and a median of %s, expected at most %d MiB and %s",
			peakMiB, median, defaultMemoryLimitMiB, maxMedianDelay)
	}
}
