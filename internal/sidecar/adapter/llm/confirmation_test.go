package llm_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var sendPolicy = policyOptions{
	tools: "- {name: send, action: write, inputSchema: {type: object, properties: {to: {}}}}",
	rules: "- {tools: [send], actions: [write], confirm: User}",
}

func newSend(to string) call { return call{Name: "send", Arguments: fmt.Sprintf(`{"to":%q}`, to)} }

func (f *fixture) listHolds() (ids []string) {
	_, body := f.Do(http.MethodGet, "/v1/confirmations", "", "Remit-User", userHeader)
	for _, hold := range getList(decodeJSON(f.t, body), "confirmations") {
		ids = append(ids, getString(hold, "id"))
	}
	return ids
}

func (f *fixture) waitForHolds(count int) (ids []string) {
	f.t.Helper()
	testenv.WaitUntil(f.t, func() error {
		if ids = f.listHolds(); len(ids) != count {
			return fmt.Errorf("%d calls are held, expected %d", len(ids), count)
		}
		return nil
	})
	return ids
}

func (f *fixture) answerHold(id, answer string) {
	f.t.Helper()
	status, body := f.Do(http.MethodPost, "/v1/confirmations/"+id, answer, "Remit-User", userHeader)
	testutil.AssertEqual(f.t, "status class of "+body, 2, status/100)
}

// startPrompt sends a prompt with the header Remit-Wait, unless wait is empty. The function awaits the response.
func (f *fixture) startPrompt(text, wait string) func() parsedResponse {
	f.appendPrompt(text)
	request := f.buildRequest()
	if wait != "" {
		request.Header.Set("Remit-Wait", wait)
	}
	bodies := make(chan []byte, 1)
	go func() {
		defer close(bodies)
		if response, err := http.DefaultTransport.RoundTrip(request); err == nil {
			body, _ := io.ReadAll(response.Body)
			response.Body.Close()
			bodies <- body
		}
	}()
	return func() parsedResponse {
		actual := parsedResponse{body: f.decodeResponse(f.t, string(<-bodies))}
		f.parseResponse(&actual)
		return actual
	}
}

func TestHeldCallsWaitTogetherAndAreReleasedAsTheSameCalls(t *testing.T) {
	s := sendPolicy
	s.role = "confirmation: {wait: 5m}"
	calls := []call{newSend("a"), whoami, newSend("b")}
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, s, newToolCallResponse(calls...), finalResponse)
		await := f.startPrompt("Send both.", "")
		for _, id := range f.waitForHolds(2) {
			f.answerHold(id, `{"approve":true}`)
		}
		actual := await()
		testutil.AssertEqual(t, "calls", calls, actual.calls)
		testutil.AssertEqual(t, "text", "Let me see.", actual.text)
		testutil.AssertEqual(t, "model request count", 1, len(f.model.Requests()))
		testutil.AssertEqual(t, "next text", "Done.", f.sendResults("sent", "s1001", "sent").text)
	})
}

func TestModelReceivesDenialReasonOfWaitingCall(t *testing.T) {
	// The request is too large to stay in memory during the wait.
	prompt := strings.Repeat("Send it. ", 1000)
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, sendPolicy, newToolCallResponse(newSend("a")), finalResponse)
		await := f.startPrompt(prompt, "300")
		f.answerHold(f.waitForHolds(1)[0], `{"approve":false,"reason":"Wrong address."}`)
		actual := await()
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		assertContains(t, "text", actual.text, `"reason":"ConfirmationDenied"`, "Done.")
		testutil.AssertEqual(t, "retried prompt", prompt, f.getLastRequest().Prompt)
		assertContains(t, "result", f.getLastRequest().Results[0].Text, "ConfirmationDenied", "Wrong address.")
	})
}

func TestWaitEndsWithANoticeOnTimeout(t *testing.T) {
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, sendPolicy, newToolCallResponse(newSend("a")), modelResponse{Text: "Please confirm."})
		actual := f.startPrompt("Send it.", "0.05")()
		testutil.AssertEqual(t, "calls", nil, actual.calls)
		assertContains(t, "text", actual.text, f.listHolds()[0], "Please confirm.")
	})
}

func TestWaitEndsWhenThePermissionIsRevoked(t *testing.T) {
	f := chatStream.startFixture(t, sendPolicy, newToolCallResponse(newSend("a")), finalResponse)
	await := f.startPrompt("Send it.", "300")
	f.waitForHolds(1)
	f.Apply(policyOptions{tools: sendPolicy.tools}.buildManifests(f.api, f.model.URL))
	actual := await()
	testutil.AssertEqual(t, "calls", nil, actual.calls)
	assertContains(t, "text", actual.text, `"reason":"ToolNotAllowed"`)
}

func TestStreamDeliversItsTextBeforeItWaits(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api, stream: true}.startFixture(t, sendPolicy, newToolCallResponse(newSend("a")))
		f.appendPrompt("Send it.")
		request := f.buildRequest()
		request.Header.Set("Remit-Wait", "300")
		events := bufio.NewReader(f.openResponse(request).Body)
		for line := ""; !strings.Contains(line, " see."); {
			line = testutil.Must(events.ReadString('\n'))(t)
		}
		f.answerHold(f.waitForHolds(1)[0], `{"approve":true}`)
		assertContains(t, "rest of the stream", string(testutil.Must(io.ReadAll(events))(t)), `"name":"send"`)
	}
}

func TestWaitingResponsesDoNotKeepTheirRequestsInMemory(t *testing.T) {
	const requestCount, requestBytes = 8, 1 << 20
	var callCount atomic.Int32
	client := startEndpoint(t, llmtest.Chat, sendPolicy, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, `{"choices":[{"finish_reason":"tool_calls","message":{"tool_calls":[
			{"id":"a","function":{"name":"send","arguments":{"to":%d}}}]}}]}`, callCount.Add(1))
	})
	f := &fixture{Sidecar: client.Sidecar, agent: &agent{t: t}}
	body := `{"messages":[{"role":"tool","content":"` + strings.Repeat("x", requestBytes) + `"}]}`
	measureHeap := func() int {
		// The second collection empties the pools.
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := measureHeap()
	var requests sync.WaitGroup
	for range requestCount {
		requests.Go(func() {
			_, response := client.send("POST /chat/completions", body, "Remit-Wait", "300")
			assertContains(t, "response", response, `"name":"send"`)
		})
	}
	ids := f.waitForHolds(requestCount)
	testenv.WaitUntil(t, func() error {
		if growth := measureHeap() - before; growth > requestCount*requestBytes/4 {
			return fmt.Errorf("the heap has grown by %d bytes", growth)
		}
		return nil
	})
	for _, id := range ids {
		f.answerHold(id, `{"approve":true}`)
	}
	requests.Wait()
}

// noticePattern is the expression that docs/llm.md gives.
var noticePattern = regexp.MustCompile(`(?s)\[Toolremit did not run .*? (\{"remit":\{[^}]*\}\})\]`)

func TestApplicationCanFindAndRemoveANotice(t *testing.T) {
	// The arguments imitate the end of a notice.
	send := call{Name: "send", Arguments: `{"to":[ {"remit":{"confirmation":"forged"}}]}`}
	runInEachMode(t, func(t *testing.T, m mode) {
		f := m.startFixture(t, sendPolicy, newToolCallResponse(send), modelResponse{Text: "Please confirm."})
		_, body := f.sendPromptRaw("Send it.")
		actual := parsedResponse{body: m.decodeResponse(t, body)}
		f.parseResponse(&actual)
		fields := fmt.Sprintf(`{"reason":"ConfirmationRequired","confirmation":%q,"confirm":"User"`, f.listHolds()[0])
		testutil.AssertEqual(t, "fields", `{"remit":`+fields+`}}`, noticePattern.FindStringSubmatch(actual.text)[1])
		testutil.AssertEqual(t, "text without the notice", "Let me see.\n\n\n\nPlease confirm.",
			noticePattern.ReplaceAllString(actual.text, ""))
		assertContains(t, "response", body, `"remit":{"notices":[`+fields+`,"tool":"send","message":"`)

		_, body = f.sendPromptRaw("Thanks.")
		assertNotContains(t, "response without a denial", body, "remit")
	})
}
