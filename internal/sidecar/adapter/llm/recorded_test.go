//go:build integration

package llm_test

import (
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// recordedExchangesVariable names another gzipped JSON Lines file of exchanges with real providers.
const recordedExchangesVariable = "TOOLREMIT_RECORDED_EXCHANGES"

type recordedExchange struct {
	Protocol    string         `json:"protocol"`
	Host        string         `json:"host"`
	Path        string         `json:"path"`
	Request     jsontext.Value `json:"request"`
	ContentType string         `json:"contentType"`
	Response    string         `json:"response"`
	// line is the exchange's line number in the file.
	line int
}

func readRecordedExchanges(t *testing.T) map[llmtest.API][]*recordedExchange {
	path := os.Getenv(recordedExchangesVariable)
	if path == "" {
		path = filepath.Join(testenv.FindModuleRoot(), "..", "shared", "data", "providers", "exchanges.jsonl.gz")
	}
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the recordings are not in " + path)
	}
	testutil.RequireNoError(t, err)
	defer file.Close()
	lines, err := gzip.NewReader(file)
	testutil.RequireNoError(t, err)
	exchanges := map[llmtest.API][]*recordedExchange{}
	for decoder, line := jsontext.NewDecoder(lines), 1; ; line++ {
		exchange := &recordedExchange{line: line}
		err := json.UnmarshalDecode(decoder, exchange)
		if errors.Is(err, io.EOF) {
			return exchanges
		}
		testutil.RequireNoError(t, err)
		for _, api := range apis {
			if strings.HasSuffix(exchange.Path, strings.TrimPrefix(string(api), "/v1")) {
				exchanges[api] = append(exchanges[api], exchange)
			}
		}
	}
}

// collectToolNames adds the catalog name of every tool that value defines, calls or lists.
func collectToolNames(names map[string]bool, value any, prefixes ...string) {
	if namespace := getString(value, "name"); getString(value, "type") == "namespace" {
		prefixes = append(slices.Clone(prefixes), namespace+".")
	}
	if name := getString(value, "name"); name != "" && len(name) <= 128 && !strings.ContainsAny(name, " *") {
		names[name] = true
		for _, prefix := range prefixes {
			names[prefix+name] = true
		}
	}
	members, _ := value.(object)
	for _, child := range slices.AppendSeq(slices.Clone(getList(value)), maps.Values(members)) {
		collectToolNames(names, child, prefixes...)
	}
}

// hostedTools are the catalog names of tools that providers run.
var hostedTools = strings.Fields(`web_search web_fetch code_execution advisor tool_search_tool_regex
	tool_search_tool_bm25 file_search code_interpreter image_generation tool_search clock hosted_shell browser_search
	deepseek_web_search deepseek_read_url openrouter:web_search openrouter:web_fetch openrouter:advisor`)

const computerTools = `cursor_position double_click hold_key key left_click left_click_drag left_mouse_down
	left_mouse_up middle_click mouse_move right_click screenshot scroll triple_click type wait zoom`

// buildCatalog returns the entries of a catalog with every tool of exchange.
func buildCatalog(t *testing.T, exchange *recordedExchange) (catalog string) {
	request := decodeJSON(t, string(exchange.Request))
	isHosted := map[string]bool{}
	for _, name := range hostedTools {
		isHosted[name] = true
	}
	var connectors []string
	for _, entry := range slices.Concat(getList(request, "mcp_servers"), getList(request, "tools")) {
		address := getString(entry, "url") + getString(entry, "server_url") + getString(entry, "connector_id")
		switch kind := getString(entry, "type"); {
		case address != "":
			connectors = append(connectors, address+"#")
		case kind == "" || kind == "function" || kind == "custom":
			delete(isHosted, getString(entry, "name")+getString(entry, "function", "name"))
		case getString(entry, "execution") == "client":
			delete(isHosted, kind)
		}
	}
	names := map[string]bool{"shell": true, "local_shell": true, "computer": true, "apply_patch": true}
	for _, name := range hostedTools {
		names[name] = true
	}
	for member := range strings.FieldsSeq(computerTools) {
		names["computer."+member] = true
	}
	collectToolNames(names, request, connectors...)
	collectToolNames(names, splitEvents(t, exchange.Response), connectors...)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		schema := ", inputSchema: {type: object, additionalProperties: true}"
		if isHosted[name] || strings.Contains(name, "#") {
			schema = ""
		}
		catalog += fmt.Sprintf("- {name: %q, action: read%s}\n  ", name, schema)
	}
	return catalog
}

// removeConnectorLimits deletes the fields by which the sidecar limits a remote MCP server to its granted tools.
func removeConnectorLimits(request any) any {
	for _, entry := range slices.Concat(getList(request, "mcp_servers"), getList(request, "tools")) {
		if kind := getString(entry, "type"); kind == "url" || kind == "mcp" || kind == "mcp_toolset" {
			for _, field := range []string{"tool_configuration", "allowed_tools", "default_config", "configs"} {
				delete(entry.(object), field)
			}
		}
	}
	return request
}

func TestRecordedExchangesAreRelayedUnchanged(t *testing.T) {
	var current atomic.Pointer[recordedExchange]
	received := make(chan string, 1+2)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
		w.Header().Set("Content-Type", current.Load().ContentType)
		_, _ = io.WriteString(w, current.Load().Response)
	}))
	defer upstream.Close()
	var totalCount, totalUnchangedCount int
	for api, exchanges := range readRecordedExchanges(t) {
		sidecars := map[string]*sidecartest.Sidecar{}
		unchangedCount := 0
		for _, exchange := range exchanges {
			options := policyOptions{
				server: "allowedFields: [preset]", permission: "endpoints: [Background]",
				tools: buildCatalog(t, exchange),
				rules: `- {tools: ["*"], actions: [read]}`,
			}
			if sidecars[options.tools] == nil {
				sidecars[options.tools] = sidecartest.Start(t, options.buildManifests(api, upstream.URL))
			}
			sidecar := sidecars[options.tools]
			current.Store(exchange)
			status, response := sidecar.Do(http.MethodPost, "/servers/model"+string(api), string(exchange.Request),
				"Remit-User", userHeader, "Remit-Session", fmt.Sprint(exchange.line))
			var requests []any
			for len(received) > 0 {
				requests = append(requests, removeConnectorLimits(decodeJSON(t, <-received)))
			}
			difference := fmt.Sprintf("status %d: %s", status, response)
			if len(requests) > 1 {
				records := sidecar.Records()
				difference = "a call was denied: " + records[len(records)-1].Message
			} else if status == http.StatusOK {
				difference = cmp.Diff([]any{removeConnectorLimits(decodeJSON(t, string(exchange.Request)))}, requests) +
					cmp.Diff(mergeEvents(t, api, exchange.Response), mergeEvents(t, api, response))
			}
			if difference == "" {
				unchangedCount++
			} else {
				t.Logf("line %d, %s: %.3000s", exchange.line, exchange.Host, difference)
			}
		}
		t.Logf("%s: %d of %d exchanges are unharmed", api, unchangedCount, len(exchanges))
		totalCount += len(exchanges)
		totalUnchangedCount += unchangedCount
	}
	if totalUnchangedCount*100 < totalCount*99 {
		t.Errorf("%d of %d exchanges are unchanged, expected at least 99%%", totalUnchangedCount, totalCount)
	}
}
