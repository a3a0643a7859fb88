package discover

import (
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

func describeImport(t *testing.T, document string) string {
	t.Helper()
	catalog, err := Import([]byte(document), Options{})
	if err != nil {
		return err.Error()
	}
	lines := []string{fmt.Sprint(catalog.Spec.Protocol, " ", catalog.Spec.URL)}
	for _, tool := range catalog.Spec.Tools {
		line := fmt.Sprint(tool.Name, " ", tool.Action)
		if tool.HTTP != nil {
			route := tool.HTTP
			line += fmt.Sprintf(" {%s %s %v %v}", route.Method, route.Path, route.Query, route.ContentTypes)
		}
		if tool.InputSchema != nil {
			line += " " + string(tool.InputSchema.Raw)
		}
		lines = append(lines, line)
	}
	return strings.Join(append(lines, catalog.Warnings...), "\n")
}

func TestImports(t *testing.T) {
	for name, c := range map[string]struct{ document, expected string }{
		"OpenAPI 3.0": {`
openapi: 3.0.3
servers: [{url: "https://{region}.example.com/v2", variables: {region: {default: eu}}}]
paths:
  /points/{id}:
    parameters: [{$ref: "#/components/parameters/id"}, {name: X-Trace, in: header}]
    delete: {}
    put:
      operationId: points/move
      parameters: [{name: dry, in: query, schema: {type: boolean}}]
      requestBody: {required: true, content: {application/xml: {}, application/json: {schema: {$ref: "#/components/schemas/Point"}}}}
    patch: {operationId: patch, requestBody: {content: {application/json-patch+json: {schema: {type: array}}}}}
    post: {requestBody: {content: {multipart/mixed: {}}}}
  /points/{other}: {delete: {}}
  /far: {get: {parameters: [{$ref: "other.yaml#/p"}]}}
components:
  parameters: {id: {name: id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}}
  schemas:
    Point:
      allOf:
      - {required: [y, made], properties: {y: {type: number, nullable: true, example: 1}, made: {readOnly: true}}}
      - oneOf: [{required: [on], properties: {on: {type: string}}}]`, `HTTP https://eu.example.com/v2
points_move write {PUT /points/{id} [dry] [application/json]} {"properties":{"X-Trace":{},"dry":{"type":"boolean"},"id":{"exclusiveMinimum":0,"type":"integer"},"made":{},"on":{"type":"string"},"y":{"type":["number","null"]}},"required":["y","id"],"type":"object"}
patch write {PATCH /points/{id} [] [application/json-patch+json]} {"properties":{"$body":{"type":"array"},"X-Trace":{},"id":{"exclusiveMinimum":0,"type":"integer"}},"required":["id"],"type":"object"}
delete_points_id delete {DELETE /points/{id} [] []} {"properties":{"X-Trace":{},"id":{"exclusiveMinimum":0,"type":"integer"}},"required":["id"],"type":"object"}
left out GET "/far": $ref "other.yaml#/p": other files are read only for a document that is itself a file
left out POST "/points/{id}": a multipart body can be checked only as multipart/form-data
left out DELETE "/points/{other}": another operation has the same method and path
points_move: left out the media type "application/xml", whose arguments differ from those of "application/json"`},
		"OpenAPI 3.1": {
			`{"openapi":"3.1.0","paths":{"/a":{"get":{"parameters":[{"name":"q","in":"query","required":true,` +
				`"schema":{"type":["string","null"]}}]}}}}`,
			"HTTP \n" + `get_a read {GET /a [] []} {"properties":{"q":{"type":["string","null"]}},` +
				`"required":["q"],"type":"object"}`,
		},
		"content types": {`
openapi: 3.1.0
paths:
  /a:
    post: {requestBody: {content: {application/x-www-form-urlencoded: {}, application/xml: {}, application/b+json: {schema: {type: array}}, application/json: {}}}}
    put: {requestBody: {content: {"*/*": {}}}}`, `HTTP 
post_a write {POST /a [] [application/json application/x-www-form-urlencoded]} {"additionalProperties":true,"properties":{},"type":"object"}
put_a write {PUT /a [] [application/json]} {"additionalProperties":true,"properties":{},"type":"object"}
post_a: left out the media type "application/b+json", whose arguments differ from those of "application/json"
post_a: left out the media type "application/xml", whose arguments differ from those of "application/json"`},
		"nothing usable": {
			`{"openapi":"3.1.0","paths":{"/a":{"post":{"requestBody":{"content":{"multipart/mixed":{}}}}}}}`,
			`no tool can be used: left out POST "/a": a multipart body can be checked only as multipart/form-data`,
		},
		"Swagger": {
			"swagger: '2.0'\npaths: {/a: {get: {}}}",
			"HTTP \n" + `get_a read {GET /a [] []} {"properties":{},"type":"object"}`,
		},
		"Anthropic": {
			`{"model":"m","tools":[{"name":"get","input_schema":{"type":"object"}},{"type":"web_search_20250305",` +
				`"name":"web_search"}]}`,
			"Anthropic https://api.anthropic.com\n" + `get write {"type":"object"}` + "\nweb_search write",
		},
		"OpenAI": {
			`[{"type":"function","function":{"name":"a","parameters":{}}},{"type":"function","name":"b","parameters":{}},{"type":"web_search_preview"},
				{"type":"namespace","name":"crm","tools":[{"type":"custom","name":"c"}]},{"type":"mcp","server_label":"d"}]`,
			"OpenAI https://api.openai.com/v1\na write {}\nb write {}\nweb_search write\ncrm.c write\n" +
				`left out a tool of the type "mcp": add each of its tools that you want, ` +
				`under the name that docs/llm.md gives`,
		},
	} {
		testutil.AssertEqual(t, name, c.expected, describeImport(t, c.document))
	}
}

func TestToolRejectedByAdmissionDoesNotAffectOtherTools(t *testing.T) {
	actual := describeImport(t,
		`{"tools":[{"name":"a","inputSchema":{"properties":{"n":{"maximum":"ten"}}}},{"name":"b","inputSchema":{}}]}`)
	if !strings.HasPrefix(actual, "MCP \nb write {}\n"+`left out the tool "a": `) {
		t.Errorf("got %s, expected the tool b and a warning about a", actual)
	}
}

func TestLooseSchemaIsRepairedAndPinnedAsPublished(t *testing.T) {
	const definition = `{"name":"a","inputSchema":{"type":"object","required":null,"properties":[]}}`
	catalog := readTools(t, definition)
	tool := catalog.Spec.Tools[0]
	testutil.AssertEqual(t, "inputSchema", `{"type":"object","properties":{}}`, string(tool.InputSchema.Raw))
	published := testutil.Must(strictjson.ParseObject([]byte(definition)))(t)
	testutil.AssertEqual(t, "digest", testutil.Must(mcp.ComputeToolDigest(published))(t), tool.Digest)
	testutil.AssertEqual(t, "warnings", []string{`the inputSchema of "a" is not a valid JSON Schema, so it was ` +
		`repaired: required: null is ignored; properties: [] is read as {}`}, catalog.Warnings)
}

func TestSyntaxErrorSuggestsFix(t *testing.T) {
	actual := describeImport(t, "paths:\n\t/a: {}")
	if !strings.Contains(actual, "document:2") || !strings.Contains(actual, "not tabs") {
		t.Errorf("got %s, expected the line number and a hint about tabs", actual)
	}
}

func TestRecursiveSchemaIsTruncated(t *testing.T) {
	actual := describeImport(t, `
openapi: 3.1.0
paths: {/a: {post: {requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Tree"}}}}}}}
components:
  schemas:
    Tree: {properties: {children: {items: {$ref: "#/components/schemas/Tree"}}, self: {$ref: "#/components/schemas/Loop"}}}
    Loop: {anyOf: [{$ref: "#/components/schemas/Loop"}, {$ref: "#/components/schemas/Loop"}]}`)
	if !strings.Contains(actual, `"children"`) || len(actual) > openapi.MaxCatalogBytes {
		t.Errorf("got %d bytes, expected at most %d with the property children: %.300s",
			len(actual), openapi.MaxCatalogBytes, actual)
	}
}
