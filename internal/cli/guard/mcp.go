package guard

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// MCPServer is the backend of a guard.
type MCPServer interface {
	// ServeMCP responds to a request that was admitted. Only a POST has a message.
	ServeMCP(w http.ResponseWriter, r *http.Request, agent policy.Agent, message *mcp.Message)
}

// NewMCPHandler returns the Streamable HTTP endpoint of a server. It responds on every path.
func (g *Guard) NewMCPHandler(server MCPServer) http.Handler {
	return g.requireToken(func(w http.ResponseWriter, r *http.Request, t *token) {
		switch {
		case r.Method == http.MethodPost:
			if message := g.parseAndAuthorizePost(w, r, t); message != nil {
				server.ServeMCP(w, r, t.agent, message)
			}
		case r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), sse.ContentType),
			r.Method == http.MethodDelete && r.Header.Get(mcp.HeaderSession) != "":
			if _, ok := g.readBody(w, r, t); ok {
				server.ServeMCP(w, r, t.agent, nil)
			}
		default:
			writeError(w, http.StatusMethodNotAllowed, nil, "This guard takes only MCP over Streamable HTTP.")
		}
	})
}

// readBody charges the memory budget for the request and returns its body, or responds with an error.
func (g *Guard) readBody(w http.ResponseWriter, r *http.Request, t *token) (body []byte, ok bool) {
	body, err := memory.ReadRequest(r, mcp.MaxRequestBytes, memory.RelayCost)
	switch {
	case errors.Is(err, memory.ErrTooLarge):
		message := fmt.Sprintf("The message is larger than %d MiB.", mcp.MaxRequestBytes>>20)
		writeError(w, http.StatusRequestEntityTooLarge, nil, message)
	case errors.Is(err, memory.ErrBudgetExceeded):
		denial := denial.FromMemoryError(err)
		g.logDenial(r, t, denial)
		writeError(w, denial.Status(), nil, denial.Message)
	case err != nil:
		writeError(w, http.StatusBadRequest, nil, fmt.Sprintf("The request's body cannot be read: %v.", err))
	}
	return body, err == nil
}

// parseAndAuthorizePost returns the request's message, or responds with a denial and returns nil.
func (g *Guard) parseAndAuthorizePost(w http.ResponseWriter, r *http.Request, t *token) *mcp.Message {
	body, ok := g.readBody(w, r, t)
	if !ok {
		return nil
	}
	code := mcp.CodeHeaderMismatch
	message, err := mcp.Parse(body)
	if err == nil {
		err = mcp.CheckHeaders(r.Header, &message)
	} else {
		code = mcp.ClassifyParseError(body)
	}
	if err != nil {
		g.logDenial(r, t, denial.Newf(policy.InvalidArguments, "%v", err))
		writeMessage(w, http.StatusBadRequest, mcp.NewErrorResponse(message.ID, code, err.Error(), nil))
		return nil
	}
	denial := t.authorizeMessage(&message)
	if denial == nil {
		return &message
	}
	g.logDenial(r, t, denial)
	detail := strictjson.Encode(map[string]any{mcp.DenialKey: map[string]any{"reason": string(denial.Reason)}})
	switch {
	case !message.IsRequest():
		writeMessage(w, http.StatusForbidden, mcp.NewErrorResponse(nil, mcp.CodeDenied, denial.Message, detail))
	case message.Method == "tools/call":
		writeMessage(w, http.StatusOK,
			mcp.NewToolErrorResponse(message.ID, denial.Message, detail, mcp.IsModern(r.Header)))
	default:
		writeMessage(w, http.StatusOK, mcp.NewErrorResponse(message.ID, mcp.CodeDenied, denial.Message, detail))
	}
	return nil
}

// unscopedMethods are allowed with any accepted token. The sidecar sends them with the agent's least privileged
// token, and filters the lists itself.
var unscopedMethods = []string{
	"initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen",
	"tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/unsubscribe",
	"tasks/get", "tasks/result", "tasks/list", "tasks/update", "tasks/cancel",
	"notifications/initialized", "notifications/cancelled", "notifications/progress",
	"notifications/roots/list_changed", "notifications/tasks/status",
}

func (t *token) authorizeMessage(m *mcp.Message) *denial.Denial {
	resources := t.hasScope(policy.FormatKindScope(policy.KindResource))
	prompts := t.hasScope(policy.FormatKindScope(policy.KindPrompt))
	allowed := m.IsResponse() || slices.Contains(unscopedMethods, m.Method)
	switch m.Method {
	case "tools/call":
		return t.authorizeToolCall(m.Members.GetString("name"), m.Members.Get("arguments"))
	case "resources/read", "resources/subscribe":
		allowed = resources
	case "prompts/get":
		allowed = prompts
	case "completion/complete":
		reference, _ := strictjson.ParseObject(m.Members.Get("ref"))
		kind := reference.GetString("type")
		allowed = reference.RejectCaseVariants("type") == nil &&
			(kind == "ref/prompt" && prompts || kind == "ref/resource" && resources)
	}
	if !allowed {
		return denial.Newf(policy.ToolNotAllowed, "The method %.128q is outside this call's token.", m.Method)
	}
	return nil
}

func writeMessage(w http.ResponseWriter, status int, message mcp.Message) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(message.Encode()) // The write fails only if the client has disconnected.
}

func writeError(w http.ResponseWriter, status int, id strictjson.Raw, text string) {
	code := mcp.CodeInvalidRequest
	if status >= http.StatusInternalServerError {
		code = mcp.CodeInternalError
	}
	writeMessage(w, status, mcp.NewErrorResponse(id, code, text, nil))
}
