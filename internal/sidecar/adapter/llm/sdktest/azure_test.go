//go:build integration

package sdktest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const azureManifests = `
apiVersion: v1
kind: Secret
metadata:
  name: key
  labels: {toolremit.dev/credential: "true"}
  annotations: {toolremit.dev/send-to: %[1]q}
stringData: {key: %[2]q}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: azure}
spec: {protocol: OpenAI, url: %[1]q, tools: [{name: whoami, action: read}, {name: purge_all, action: delete}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: azure}
spec:
  server: azure
  credential: {secret: {name: key, key: key, header: api-key}}
  models: [small]
  endpoints: [Files, Audio]
  rules: [{tools: [whoami], actions: [read]}]
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [azure]}
`

// startAzureResource serves model under Azure's paths, and requires its key header and api-version.
func startAzureResource(t *testing.T, model *llmtest.Model) string {
	mux := http.NewServeMux()
	for pattern, api := range map[string]llmtest.API{
		"POST /openai/deployments/small/chat/completions": llmtest.Chat, "POST /openai/responses": llmtest.Responses,
	} {
		target := testutil.Must(url.Parse(model.URL + string(api)))(t)
		mux.Handle(pattern, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = target
			r.Out.Header.Set("Authorization", "Bearer "+llmtest.APIKey)
		}})
	}
	echoFile := func(w http.ResponseWriter, r *http.Request) {
		file, header, err := r.FormFile("file")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		text, _ := io.ReadAll(file)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"filename":%q,"text":%q}`, header.Filename, text)
	}
	mux.HandleFunc("POST /openai/files", echoFile)
	mux.HandleFunc("POST /openai/deployments/small/audio/transcriptions", echoFile)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Api-Key") != llmtest.APIKey || r.URL.RawQuery != "api-version=2025-04-01-preview" {
			http.Error(w, "the key or api-version is wrong", http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAzureOpenAIClient(t *testing.T) {
	model := llmtest.Start(t, func(request *llmtest.Request) llmtest.Reply {
		if len(request.Results) == 0 {
			return llmtest.Reply{Calls: []llmtest.Call{purge}}
		}
		return llmtest.Reply{Calls: []llmtest.Call{{Name: "whoami", Arguments: "{}"}}}
	})
	sidecar := sidecartest.Start(t, fmt.Sprintf(azureManifests, startAzureResource(t, model), llmtest.APIKey))
	output := runCommand(t, ".", nil, "", "node", "azure.ts", sidecar.URL+"/servers/azure")
	const expected = `["whoami"]` + "\nToolNotAllowed\n" + `["whoami"]` + "\na.txt\ntext\n"
	testutil.AssertEqual(t, "output", strings.Repeat(expected, 3), output)
}
