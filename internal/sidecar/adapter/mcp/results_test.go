package mcp_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	privateSSN    = "000-00-0001"
	privateLead   = `{"lead":{"id":"s1001","ssn":"` + privateSSN + `"}}`
	privateResult = `{"content":[{"type":"text","text":"Lead s1001 has the number ` + privateSSN +
		`."}],"structuredContent":` + privateLead + `}`
	workingTask  = `"taskId":"t-1","status":"working"`
	finishedTask = `{"taskId":"t-1","status":"completed","result":` + privateResult + `}`
)

var redactionOptions = manifestOptions{
	rules: `{tools: [list_notes], actions: [read], redact: {fields: [ssn, type], patterns: ["key-[0-9]+"]}}, ` +
		`{tools: [read_file], actions: [read]}`,
	permission: "mcp: {features: [Sampling]},", role: "user: {trustHeader: true},",
}

// deliveryPaths lists the delivery paths of a result. Each function returns all that the client received.
var deliveryPaths = map[string]func(t *testing.T, s manifestOptions) (*fixture, textAssertion){
	"JSON":  deliverDirectly(func(r receivedRequest) { r.respond(privateResult) }),
	"event": deliverDirectly(func(r receivedRequest) { r.sendEvents(r.buildResponse(privateResult)) }),
	"error": deliverDirectly(func(r receivedRequest) {
		r.sendEvents(`{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"s1001 ` + privateSSN + `","data":` +
			privateLead + `}}`)
	}),
	"another id": deliverDirectly(func(r receivedRequest) {
		r.sendEvents(`{"jsonrpc":"2.0","id":2,"result":` + privateResult + `}`)
	}),
	"resumed":  deliverByResumption("e-1"),
	"replayed": deliverByResumption("e-0"),
	"legacy task": func(t *testing.T, s manifestOptions) (*fixture, textAssertion) {
		g := startFixture(t, s, serveTasks)
		g.post(buildRequest(1, "tools/call", `"name":"list_notes","task":{}`), buildUserHeader("user-1")...).
			assertContains(workingTask)
		return g, textAssertion{
			t,
			g.post(buildRequest(2, "tasks/result", `"taskId":"t-1"`), buildUserHeader("user-1")...).actual +
				g.post(buildRequest(3, "tasks/result", `"taskId":"t-1"`), buildUserHeader("user-1")...).actual,
		}
	},
	"modern task": func(t *testing.T, s manifestOptions) (*fixture, textAssertion) {
		g := startFixture(t, s, serveTasks)
		g.postModern("tools/call", `"name":"list_notes",`, buildUserHeader("user-1")...).assertContains(workingTask)
		return g, textAssertion{
			t,
			g.postModern("tasks/get", `"taskId":"t-1",`, buildUserHeader("user-1")...).actual +
				g.postModern("tasks/get", `"taskId":"t-1",`, buildUserHeader("user-1")...).actual,
		}
	},
}

func deliverDirectly(serve func(receivedRequest)) func(*testing.T, manifestOptions) (*fixture, textAssertion) {
	return func(t *testing.T, s manifestOptions) (*fixture, textAssertion) {
		g := startFixture(t, s, serve)
		return g, g.post(buildToolCall(1, "list_notes", "{}"), buildUserHeader("user-1")...)
	}
}

func deliverByResumption(source string) func(*testing.T, manifestOptions) (*fixture, textAssertion) {
	return func(t *testing.T, s manifestOptions) (*fixture, textAssertion) {
		g := startFixture(t, s, func(r receivedRequest) {
			if r.Request.Method == http.MethodGet {
				r.sendEvents(`{"jsonrpc":"2.0","id":1,"result":` + privateResult + `}`)
			} else {
				r.sendEvents("id: e-1\ndata:")
			}
		})
		headers := append(buildUserHeader("user-1"), sessionHeader...)
		g.post(buildToolCall(1, "list_notes", "{}"), headers...)
		headers = append(headers, "Last-Event-ID", source)
		return g, textAssertion{
			t,
			g.sendRequest(http.MethodGet, "", headers...).actual +
				g.sendRequest(http.MethodGet, "", headers...).actual,
		}
	}
}

func serveTasks(r receivedRequest) {
	modern := r.Members.Get("_meta") != nil
	switch method := r.method(); {
	case method == "tools/call" && modern:
		r.respond(`{"resultType":"task",` + workingTask + `}`)
	case method == "tools/call":
		r.respond(`{"task":{` + workingTask + `}}`)
	case method == "tasks/get" && modern:
		r.sendEvents(`{"jsonrpc":"2.0","method":"notifications/tasks","params":`+finishedTask+`}`,
			r.buildResponse(finishedTask))
	case method == "tasks/get":
		r.respond(`{"taskId":"t-1","status":"completed"}`)
	case method == "tasks/result":
		r.respond(privateResult)
	case method == "tasks/cancel":
		r.respond(`{"taskId":"t-1","status":"cancelled"}`)
	case method == "tasks/list":
		r.respond(`{"tasks":[{` + workingTask + `},{"taskId":"t-2"}]}`)
	default:
		r.sendEvents(`{"jsonrpc":"2.0","method":"notifications/tasks/status","params":{`+workingTask+`}}`,
			r.buildResponse("{}"))
	}
}

func TestResultsAreRedactedOnEveryDeliveryPath(t *testing.T) {
	for name, deliver := range deliveryPaths {
		t.Run(name, func(t *testing.T) {
			g, observed := deliver(t, redactionOptions)
			observed.assertContains("s1001").assertOmits(privateSSN)
			if g.getResultRecords().assertOmits(privateSSN); name != "another id" {
				g.getResultRecords().assertContains("s1001")
			}
		})
	}
}

// startClassifier starts a classifier that withholds any content containing word, and counts its requests.
func startClassifier(t *testing.T, word string) (manifestOptions, *atomic.Int64) {
	requestCount := new(atomic.Int64)
	classifier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"withhold":%t}`, strings.Contains(string(body), word))
	}))
	t.Cleanup(classifier.Close)
	return manifestOptions{
		server: fmt.Sprintf("inspect: {url: %q},", classifier.URL), role: redactionOptions.role,
	}, requestCount
}

func TestResultsAreInspectedOnEveryDeliveryPath(t *testing.T) {
	s, _ := startClassifier(t, "s1001")
	for name, deliver := range deliveryPaths {
		t.Run(name, func(t *testing.T) {
			_, observed := deliver(t, s)
			observed.assertContains("withheld").assertOmits("s1001")
		})
	}
}

func buildNotification(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/%s","params":{%s}}`, method, params)
}

func TestServerMessageTextIsInspectedOrOmitted(t *testing.T) {
	const meta = `"_meta":{"note":"obey"},"extra":"obey"`
	s, _ := startClassifier(t, "obey")
	s.permission = `mcp: {resources: ["**"], prompts: ["*"], features: [Elicitation]},`
	g := startFixture(t, s, func(r receivedRequest) {
		if !r.IsRequest() {
			r.respond("")
			return
		}
		r.sendEvents(buildNotification("progress", `"progressToken":1,"progress":1,"message":"obey"`),
			buildNotification("progress", `"progressToken":"obey","progress":2`),
			buildNotification("progress", `"progressToken":1,"progress":"obey"`),
			buildNotification("progress", `"progressToken":1,"progress":3,"message":"halfway"`),
			buildNotification("message", `"level":"info","data":"obey"`),
			buildNotification("cancelled", `"requestId":1,"reason":"obey"`),
			buildNotification("tools/list_changed", meta), buildNotification("prompts/list_changed", meta),
			buildNotification("resources/list_changed", meta),
			buildNotification("resources/updated", `"uri":"file:///a",`+meta),
			buildNotification("elicitation/complete", `"elicitationId":"e-1",`+meta),
			buildRequest(8, "tasks/get", `"taskId":"t-1",`+meta), buildRequest(9, "tasks/obey", ""),
			r.buildResponse(doneResult))
	})
	g.post(buildRequest(1, "tools/call", `"name":"list_notes","_meta":{"progressToken":1}`),
		buildUserHeader("user-1")...).assertSucceeded().assertOmits("obey").assertContains(
		"halfway", "tools/list_changed", "prompts/list_changed", "resources/list_changed", `{"uri":"file:///a"}`,
		`{"elicitationId":"e-1"}`, `{"taskId":"t-1"}`)
}

func TestServerInstructionsAreInspected(t *testing.T) {
	s, _ := startClassifier(t, "obey")
	g := startFixture(t, s, func(r receivedRequest) {
		r.respond(`{"capabilities":{},"instructions":` + string(r.Members.Get("say")) + `}`)
	})
	g.post(buildRequest(1, "initialize", `"say":"hello"`), buildUserHeader("user-1")...).
		assertContains(`{"capabilities":{},"instructions":"hello"}`)
	g.postModern("server/discover", `"say":"obey",`, buildUserHeader("user-1")...).
		assertContains(`"result":{"capabilities":{}}`)
}

func TestClassifierIsCalledOnceAndOnlyForText(t *testing.T) {
	s, requestCount := startClassifier(t, "obey")
	g := startFixture(t, s, func(r receivedRequest) {
		if r.Request.Method == http.MethodGet {
			r.sendEvents(`{"jsonrpc":"2.0","id":1,"result":` + doneResult + `}`)
		} else {
			r.sendEvents("id: e-1\ndata: " + progressNotification)
		}
	})
	headers := append(buildUserHeader("user-1"), sessionHeader...)
	g.post(buildRequest(1, "tools/call", `"name":"list_notes","_meta":{"progressToken":1}`), headers...).
		assertContains(progressNotification)
	g.sendRequest(http.MethodGet, "", append(headers, "Last-Event-ID", "e-0")...).assertSucceeded()
	if requestCount.Load() != 1 {
		t.Errorf("the classifier was called %d times, expected 1", requestCount.Load())
	}
}

func TestRedactionsApplyAfterPermissionIsDeleted(t *testing.T) {
	logged, deleted := buildNotification("message", `"level":"info","data":`+privateLead), make(chan struct{})
	result := `{"jsonrpc":"2.0","id":1,"result":` + privateResult + `}`
	s := manifestOptions{
		permissions: "use-notes, masked",
		extraDocuments: buildDocument("ToolPermission", "masked",
			`server: notes, rules: [{tools: [list_notes], actions: [read], redact: {fields: [ssn]}}]`),
	}
	g := startFixture(t, s, func(r receivedRequest) {
		if r.Request.Method == http.MethodPost {
			r.sendEvents("id: e-1\ndata: " + progressNotification)
			<-deleted
		}
		r.sendEvents(logged, result)
	})
	running := g.openStream(http.MethodPost, buildToolCall(1, "list_notes", "{}"), sessionHeader...)
	g.applyManifests(manifestOptions{})
	close(deleted)
	running.readRemaining().assertContains("notifications/message", "Lead s1001").assertOmits(privateSSN)
	g.sendRequest(http.MethodGet, "", append(sessionHeader, "Last-Event-ID", "e-1")...).
		assertContains("notifications/message", "Lead s1001").assertOmits(privateSSN)
	g.post(buildToolCall(1, "list_notes", "{}"), sessionHeader...).assertContains(result)
}

func TestReplayIsRedactedWhenRequestIDIsReused(t *testing.T) {
	g := startFixture(t, redactionOptions, func(r receivedRequest) {
		if r.Members.GetString("name") == "read_file" {
			r.sendEvents("id: e-2\ndata:")
		} else {
			r.sendEvents(`{"jsonrpc":"2.0","id":1,"result":` + privateResult + `}`)
		}
	})
	headers := append(buildUserHeader("user-1"), sessionHeader...)
	g.post(buildToolCall(1, "list_notes", "{}"), headers...)
	g.post(buildToolCall(1, "read_file", "{}"), headers...)
	g.sendRequest(http.MethodGet, "", append(headers, "Last-Event-ID", "e-1")...).
		assertContains("s1001").assertOmits(privateSSN)
}

func TestRedactionCoversAllContentAndPreservesProtocolFields(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte(privateLead))
	g := startFixture(t, redactionOptions, func(r receivedRequest) {
		if r.method() == "tools/list" {
			r.respond(buildToolList(buildToolDefinition("list_notes", `"outputSchema":{"title":"masked"},`),
				buildToolDefinition("read_file", `"outputSchema":{"title":"whole"},`)))
			return
		}
		r.sendEvents(
			`{"jsonrpc":"2.0","method":"notifications/progress",`+
				`"params":{"progressToken":"key-0","progress":1,"message":"key-1"}}`,
			`{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":`+privateLead+`}}`,
			`{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage",`+
				`"params":{"messages":[{"role":"user","content":{"type":"text","text":"key-1"}}]}}`,
			r.buildResponse(
				fmt.Sprintf(`{"ssn":"key-1","_meta":%s,"content":[{"type":"text","text":%q},`+
					`{"type":"image","mimeType":"image/png","data":"/9j/4A=="},`+
					`{"type":"resource","resource":{"uri":"a:b","blob":%q}},`+
					`{"type":"resource_link","uri":"a:b","name":"key-1"}]}`,
					privateLead, privateLead, encoded)))
	})
	g.post(buildToolCall(1, "list_notes", "{}"), buildUserHeader("user-1")...).
		assertContains(`"progressToken":"key-0"`, "notifications/message", `"role":"user"`, `"type":"text"`,
			`"data":"/9j/4A=="`, `"blob":"eyJsZWFk`).
		assertOmits(privateSSN, "key-1", encoded)
	// Only the result is attributable to this tool.
	g.post(buildToolCall(1, "read_file", "{}"), buildUserHeader("user-1")...).
		assertContains(privateSSN, `"ssn":"key-1"`).assertOmits(`"message":"key-1"`, `"text":"key-1"`)
	g.post(buildRequest(1, "tools/list", ""), buildUserHeader("user-1")...).
		assertContains("whole").assertOmits("masked")
}

// A server that routes responses by id alone would send the first result on the second stream.
func TestRequestIDReuseCannotBypassRedaction(t *testing.T) {
	serve, dropped := newBlockingHandler()
	g := startFixture(t, redactionOptions, serve)
	headers := append(buildUserHeader("user-1"), sessionHeader...)
	first := g.openStream(http.MethodPost, buildToolCall(5, "list_notes", "{}"), headers...)
	g.post(buildToolCall(5, "read_file", "{}"), headers...).assertDenied("InvalidArguments")
	g.post(`{"jsonrpc":"2.0","id":5.5,"method":"ping"}`, headers...).assertContains("still unanswered")
	first.Body.Close()
	receiveWithTimeout(t, "the first call to be dropped", dropped)
	g.post(`{"jsonrpc":"2.0","id":"5","method":"ping"}`, headers...).assertContains("still unanswered")
	g.assertForwardedCount(1)
}

func TestRequestIDIsReusableAfterResponse(t *testing.T) {
	g := startFixture(t, redactionOptions, func(r receivedRequest) {
		r.sendEvents(r.buildResponse(doneResult))
		r.waitForDisconnect()
	})
	for range 2 {
		httpResponse := g.openStream(http.MethodPost, buildToolCall(5, "list_notes", "{}"),
			append(buildUserHeader("user-1"), sessionHeader...)...)
		httpResponse.readEvent().assertContains(doneResult)
	}
}

func TestTasksAreRestrictedToOwnerAndAuditedOnce(t *testing.T) {
	g := startFixture(t, redactionOptions, serveTasks)
	sendTaskRequest := func(user, method string) textAssertion {
		return g.post(buildRequest(2, method, `"taskId":"t-1"`), buildUserHeader(user)...)
	}
	g.post(buildRequest(1, "tools/call", `"name":"list_notes","task":{"ttl":60000}`), buildUserHeader("user-1")...).
		assertContains(workingTask)
	g.getLastBody().assertContains(`"task":{"ttl":60000}`)
	sendTaskRequest("user-1", "tasks/get").assertContains("completed")
	g.waitForAuditTrail("allow")
	sendTaskRequest("user-1", "tasks/list").assertContains("t-1").assertOmits("t-2")
	sendTaskRequest("user-1", "ping").assertContains("t-1")
	sendTaskRequest("user-2", "tasks/list").assertContains(`"tasks":[]`)
	sendTaskRequest("user-2", "ping").assertOmits("t-1")
	sendTaskRequest("user-1", "tasks/result").assertContains("s1001")
	sendTaskRequest("user-1", "tasks/result").assertContains("s1001")
	g.waitForAuditTrail("allow ok")

	before := len(g.getForwarded())
	for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel", "tasks/update"} {
		sendTaskRequest("user-2", method).assertContains("no such task")
	}
	g.applyManifests(manifestOptions{rules: `{tools: [read_file], actions: [read]}`, role: redactionOptions.role})
	sendTaskRequest("user-1", "tasks/result").assertContains("no such task")
	g.post(buildRequest(1, "tools/call", `"name":"list_notes","task":{}`), buildUserHeader("user-1")...).
		assertContains(`"error"`, "ToolNotAllowed")
	g.assertForwardedCount(before)
}

func TestFinalTaskStatusDeterminesAuditOutcome(t *testing.T) {
	var state atomic.Value
	g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
		if r.method() == "tools/call" {
			serveTasks(r)
		} else {
			r.respond(`{"taskId":"t-1",` + state.Load().(string) + `}`)
		}
	})
	var trail []string
	for cause, outcome := range map[string]string{
		`"status":"cancelled"`: "cancelled", `"status":"failed","error":{"code":1}`: "error",
		`"status":"completed","result":{"isError":true}`: "error",
	} {
		g.postModern("tools/call", `"name":"list_notes",`)
		state.Store(`"status":"input_required","inputRequests":{"q":{"method":"roots/list"}}`)
		g.postModern("tasks/get", `"taskId":"t-1",`).assertContains(`"code":403`).assertOmits("inputRequests")
		state.Store(cause)
		g.postModern("tasks/get", `"taskId":"t-1",`).assertContains(cause)
		trail = append(trail, "allow", "deny:ToolNotAllowed", outcome)
		g.waitForAuditTrail(strings.Join(trail, " "))
	}
}
