package policy_test

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestInvalidHTTPParametersAreReported(t *testing.T) {
	for fields, expectedField := range map[string]string{
		`parameters: [{name: id, in: path, multiSegment: true}, {name: id, in: query, argument: other}]`: "",
		`contentTypes: ["image/*"], parameters: [{name: $body, in: body, file: true}]`:                   "",

		`contentTypes: ["image/*"]`:                                      "contentTypes[0]",
		`contentTypes: [multipart/mixed]`:                                "contentTypes[0]",
		`style: matrix`:                                                  "style",
		`url: "https://files.example.com/#a"`:                            "url",
		`parameters: [{name: a, in: formData}]`:                          "parameters[0].in",
		`parameters: [{name: a, in: path}]`:                              "parameters[0].name",
		`parameters: [{name: Authorization, in: header}]`:                "parameters[0].name",
		`parameters: [{name: x-http-method-override, in: header}]`:       "parameters[0].name",
		`parameters: [{name: "a b", in: cookie}]`:                        "parameters[0].name",
		`parameters: [{name: X-A, in: header}, {name: x-a, in: header}]`: "parameters[1]",
		`parameters: [{name: a, in: header, style: deepObject}]`:         "parameters[0].style",
		`parameters: [{name: a, in: query, multiSegment: true}]`:         "parameters[0].multiSegment",
		`parameters: [{name: a, in: body, file: true}]`:                  "parameters[0].file",
		`parameters: [{name: a, in: query, argument: $body}]`:            "parameters[0]",
		`parameters: [{name: a, in: querystring}]`:                       "parameters[0].contentType",

		`parameters: [{name: a, in: query, style: form, contentType: application/json}]`: "parameters[0]",
		`query: [b], parameters: [{name: a, in: querystring, contentType: text/plain}]`:  "parameters[0].in",
	} {
		var actualFields []string
		for _, problem := range listProblems(parseObjects(t, `server s: {protocol: HTTP, url: "https://example.com",
  tools: [{name: t, http: {method: POST, path: "/a/{id}", `+fields+`}}]}`)) {
			actualFields = append(actualFields, strings.TrimPrefix(problem.Field, "spec.tools[0].http."))
		}
		testutil.AssertEqual(t, "invalid fields of "+fields, expectedField, strings.Join(actualFields, " "))
	}
}

func TestGuardrailsAndEgressUseToolURL(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: HTTP, url: "https://api.example.com", tools: [{name: list, http: {method: GET, path: /a}},
  {name: download, http: {method: GET, path: /b, url: "https://files.example.com"}}]}
permission p: {server: s, rules: [{tools: ["*"], actions: [read]}]}
role r: {serviceAccounts: [bot], permissions: [p],
  egress: [{host: files.example.com, port: 443}, {host: db.example.com, port: 443}]}
guardrail g: {rules: [{when: "server.url.startsWith('https://files.')", effect: Deny, message: Denied.}]}
`)
	assertDecisions(t, p, newCaller(t, ""), decisionCase{"list", "{}", allow},
		decisionCase{"download", "{}", guardrailDenied})
	testutil.AssertEqual(t, "egress", []policy.Destination{{Host: "db.example.com", Port: 443}}, p.Egress())
}
