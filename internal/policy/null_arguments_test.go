package policy_test

import (
	"fmt"
	"testing"
)

const nullArgumentManifests = `
server s: {protocol: %s, url: "http://s.sales.svc", tools: [{name: t, action: read, %s inputSchema: {
  type: object, required: [query], $defs: {count: {type: integer}}, properties: {
    query: {type: string}, site: {type: string}, limit: {$ref: "#/$defs/count"}, offset: {type: integer},
    owner: {type: [string, "null"]}, size: {anyOf: [{type: integer}, {type: "null"}]},
    sort: {type: array, items: {type: object, properties: {by: {type: string}, order: {enum: [asc, desc]}}}}}}}]}
permission p: {server: s, rules: [{tools: [t], actions: [read], arguments: {
  site: {bind: "'a'"}, limit: {default: "20", schema: {maximum: 50}}, size: {default: "5"}}}]}
role r: {serviceAccounts: [bot], permissions: [p]}
`

func TestNullForAnOptionalArgumentIsAbsent(t *testing.T) {
	p := compilePolicy(t, fmt.Sprintf(nullArgumentManifests, "MCP", ""))
	assertDecisions(t, p, newCaller(t, ""),
		decisionCase{
			"t", `{"query":"q","site":null,"limit":null,"offset":null,"size":null}`,
			`{"limit":20,"query":"q","site":"a","size":5}`,
		},
		decisionCase{
			"t", `{"query":"q","owner":null,"sort":[{"by":"x","order":null},{"by":null}]}`,
			`{"limit":20,"owner":null,"query":"q","site":"a","size":5,"sort":[{"by":"x"},{}]}`,
		},
		decisionCase{"t", `{"query":null}`, invalid},
		decisionCase{"t", `{"query":"q","sort":[null]}`, invalid},
		decisionCase{"t", `{"query":"q","undeclared":null}`, invalid})
}

func TestNullInAnHTTPRequestIsAValue(t *testing.T) {
	p := compilePolicy(t, fmt.Sprintf(nullArgumentManifests, "HTTP", "http: {method: PATCH, path: /t},"))
	assertDecisions(t, p, newCaller(t, ""), decisionCase{"t", `{"query":"q","offset":null}`, invalid})
}
