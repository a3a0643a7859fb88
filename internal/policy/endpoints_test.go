package policy_test

import (
	"net/url"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestOnePermissionMustGrantAnEndpointAndItsModel(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: OpenAI, url: "http://llm.sales.svc"}
permission media: {server: s, endpoints: [Images, Files], models: [small]}
permission chat: {server: s}
role r: {serviceAccounts: [bot], permissions: [chat, media]}
`)
	for request, expectedRule := range map[string]string{
		"Files": "r/media/endpoints", "Images small": "r/media/endpoints", "Images big": "", "Audio small": "",
	} {
		name, model, hasModel := strings.Cut(request, " ")
		call := policy.Call{Kind: policy.KindEndpoint, Server: "s", Name: name}
		if hasModel {
			call.Arguments = map[string]any{"model": model}
		}
		actualRule := ""
		if decision := p.Decide(newCaller(t, ""), call); decision.Allowed {
			actualRule = decision.Rule
		}
		testutil.AssertEqual(t, request, expectedRule, actualRule)
	}
}

func TestEndpointsProblems(t *testing.T) {
	const server = `server s: {protocol: Anthropic, url: "http://llm.sales.svc"}`
	for endpoint, expected := range map[string]policy.Severity{"Batches": policy.Invalid, "Audio": policy.Ineffective} {
		manifests := server + "\npermission p: {server: s, endpoints: [Files, " + endpoint + "]}"
		problems := listProblems(parseObjects(t, manifests))
		testutil.AssertEqual(t, "problem count", 1, len(problems))
		testutil.AssertEqual(t, "severity", expected, problems[0].Severity)
		testutil.AssertEqual(t, "field", "spec.endpoints[1]", problems[0].Field)
	}
}

func TestIsAzureResource(t *testing.T) {
	for host, expected := range map[string]bool{
		"r.openai.azure.com": true, "R.Services.AI.Azure.com:443": true, "r.openai.azure.com.example": false,
	} {
		testutil.AssertEqual(t, host, expected, policy.IsAzureResource(&url.URL{Host: host}))
	}
}
