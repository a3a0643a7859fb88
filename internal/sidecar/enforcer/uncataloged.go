package enforcer

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log/slog"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxUncatalogedTools bounds the number of definition records of one process, since the agent chooses the names.
const maxUncatalogedTools = 2048

var uncatalogedToolsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "toolremit_uncataloged_tools_total",
	Help: "Tools removed from model requests because no catalog has them, by server.",
}, []string{"server"})

// UncatalogedTools reports the tools that are removed from model requests because no catalog has them.
type UncatalogedTools struct {
	recorder *recorder
	source   feedapi.Source

	mu            sync.Mutex
	recorded      map[feedapi.Tool]bool
	isLimitLogged bool
}

// ReportRemoval counts the removal of the tool name from a request to server. The first removal of each tool is also
// recorded, logged and reported to the manager, and only then is getDefinition called.
func (u *UncatalogedTools) ReportRemoval(
	c *Caller, server *policy.Server, name string, getDefinition func() (description string, schema strictjson.Raw),
) {
	uncatalogedToolsTotal.WithLabelValues(server.Name).Inc()
	tool := feedapi.Tool{Server: server.Name, Name: c.identity.sanitizeName(name)}
	if !u.markRecorded(tool) {
		return
	}
	definition := audit.ToolDefinition{Protocol: string(server.Spec.Protocol), URL: server.Spec.URL}
	definition.Description, definition.InputSchema = getDefinition()
	call := u.recorder.newCall(c, Request{Server: tool.Server, Name: tool.Name})
	call.record.Kind = audit.KindDefinition
	call.record.Decision = audit.Deny
	call.record.Reason = string(policy.ToolNotAllowed)
	call.record.Message = "The tool is not in the server's catalog, so it is removed from each model request."
	call.setRecordArguments(encodeDefinition(definition), true, audit.MaxDeniedArgumentsBytes)
	for _, queue := range u.recorder.queues {
		queue.writeRecord(&call.record)
	}
	if u.recorder.log != nil {
		u.recorder.log.Add(&call.record)
	}
	slog.Warn("removed a tool that is not in the catalog from a model request; remit discover --from-audit adds it",
		"server", tool.Server, "tool", tool.Name)
	if reporter, ok := u.source.(feedapi.UncatalogedReporter); ok {
		reporter.ReportUncataloged(tool)
	}
}

// markRecorded reports whether tool is new and within maxUncatalogedTools.
func (u *UncatalogedTools) markRecorded(tool feedapi.Tool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.recorded[tool]:
	case len(u.recorded) < maxUncatalogedTools:
		u.recorded[feedapi.Tool{Server: tool.Server, Name: strings.Clone(tool.Name)}] = true
		return true
	case !u.isLimitLogged:
		u.isLimitLogged = true
		slog.Warn("further tools that are not in a catalog are counted, but not recorded", "limit", maxUncatalogedTools)
	}
	return false
}

// encodeDefinition omits the description, the schema or both, so that the result fits in a record.
func encodeDefinition(definition audit.ToolDefinition) []byte {
	withoutDescription := definition
	withoutDescription.Description = ""
	withoutDescription.Omitted = []string{"description"}
	withoutSchema := definition
	withoutSchema.InputSchema = nil
	withoutSchema.Omitted = []string{"inputSchema"}
	withoutBoth := withoutDescription
	withoutBoth.InputSchema = nil
	withoutBoth.Omitted = []string{"description", "inputSchema"}
	var encoded []byte
	for _, candidate := range []audit.ToolDefinition{definition, withoutDescription, withoutSchema, withoutBoth} {
		var err error
		encoded, err = json.Marshal(candidate, jsontext.AllowInvalidUTF8(true))
		if err == nil && len(encoded) <= audit.MaxDeniedArgumentsBytes {
			break
		}
	}
	return encoded
}
