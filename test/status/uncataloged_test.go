package status

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// modelPolicy takes the server's URL, and further fields of its spec.
const modelPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: model}
spec: {protocol: OpenAI, url: %q, %s}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: model}
spec: {server: model, models: ["*"]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: chat}
spec: {serviceAccounts: [bot], permissions: [model]}`

func assertUncatalogedToolIsNamed(f *fixture) {
	// Tools are removed before the request is sent, so the response does not matter.
	model := httptest.NewServer(http.NotFoundHandler())
	f.Cleanup(model.Close)
	waitForToolNames := func(expected string, beforeEach func()) {
		testenv.WaitUntil(f, func() error {
			beforeEach()
			var output bytes.Buffer
			cli.Run(f.Context(), []string{
				"remit", "status", "bot", "-n", f.namespace,
				"--kubeconfig", f.site.Kubeconfig, "--cache-dir", f.TempDir(), "--as", "viewer",
			}, genericiooptions.IOStreams{In: strings.NewReader(""), Out: &output, ErrOut: &output})
			if !strings.Contains(output.String(), "`remit discover --from-audit --update`: "+expected+"\n") {
				return fmt.Errorf("expected the tools %s in:\n%s", expected, &output)
			}
			return nil
		})
	}
	f.site.Apply(f, f.namespace, fmt.Sprintf(modelPolicy, model.URL, ""))
	waitForToolNames("notes_read, send, sum", func() {
		response := testutil.Must(http.Post(f.sidecar.URL+"/servers/model/chat/completions", "application/json",
			strings.NewReader(`{"model":"m","messages":[{"role":"user","content":"Hi"}],"tools":[
				{"type":"function","function":{"name":"sum"}},{"type":"function","function":{"name":"send"}},
				{"type":"function","function":{"name":"notes_read"}}]}`)))(f)
		testutil.RequireNoError(f, response.Body.Close())
	})
	f.site.Apply(f, f.namespace, fmt.Sprintf(modelPolicy, model.URL,
		"tools: [{name: sum}], delegate: [{server: notes, prefix: notes_}]"))
	waitForToolNames("send", func() {})
}
