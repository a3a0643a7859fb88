package openapi

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"toolremit.dev/toolremit/internal/testutil"
)

// importFiles imports api/root.yaml, given the path and the text of each file in turn.
func importFiles(options Options, pathsAndTexts ...string) (*Result, error) {
	files := fstest.MapFS{}
	for i := 0; i < len(pathsAndTexts); i += 2 {
		files[pathsAndTexts[i]] = &fstest.MapFile{Data: []byte(pathsAndTexts[i+1])}
	}
	document, err := Load(files["api/root.yaml"].Data, Files{
		DocumentPath: "api/root.yaml",
		Read:         func(path string) ([]byte, error) { return fs.ReadFile(files, path) },
	})
	if err != nil {
		return nil, err
	}
	return document.Import(options)
}

// describeResult returns two lines for each tool, and then the warnings. It omits the quotation marks of JSON.
func describeResult(result *Result) []string {
	var lines []string
	for _, tool := range result.Tools {
		route, _ := json.Marshal(tool.HTTP)
		lines = append(lines, tool.Name+" "+strings.ReplaceAll(string(route), `"`, ""),
			strings.ReplaceAll(string(tool.InputSchema.Raw), `"`, ""))
	}
	return append(lines, result.Warnings...)
}

func assertImport(t *testing.T, document string, expected ...string) {
	t.Helper()
	result := testutil.Must(importFiles(Options{}, "api/root.yaml", document))(t)
	testutil.AssertEqual(t, "import", expected, describeResult(result))
}

const fileSchema = `{properties:{name:{type:string},sha256:{type:string},size:{type:integer},type:{type:string}},` +
	`type:object}`

func TestReferencesResolveToOtherFiles(t *testing.T) {
	result := testutil.Must(importFiles(Options{},
		"api/root.yaml", `
openapi: 3.1.0
paths:
  /a: {get: {$ref: "ops/list items.json"}, put: {$ref: ops/missing.yaml}, post: {$ref: ops/invalid.yaml}}
  /b: {$ref: "../shared.yaml#/paths/~1b", delete: {parameters: [{$ref: "http://127.0.0.1:1/p.yaml"}]}}
  /c: {$ref: "#/nowhere"}
  /d: {get: {$ref: "#/paths/~1d/get"}}
components:
  schemas:
    Size: {type: integer, maximum: 9007199254740993}
    Color: {$id: "urn:color", enum: [red]}`,
		"api/ops/list items.json", `{"operationId":"list","parameters":[{"$ref":"..%2F../shared.yaml#/size"}],`+
			`"responses":{"200":{"$ref":"missing.yaml"}}}`,
		"api/ops/invalid.yaml", "a: b\n c: d",
		"shared.yaml", `
size: &size {name: size, in: query, schema: {$ref: "#/Size"}}
Size: {$ref: "api/root.yaml#/components/schemas/Size"}
paths: {/b: {get: {parameters: [{<<: *size, name: color, required: True, schema: {$ref: "urn:color"}}]}}}`))(t)
	testutil.AssertEqual(t, "import", []string{
		"list {method:GET,path:/a}", "{properties:{size:{maximum:9007199254740993,type:integer}},type:object}",
		"get_b {method:GET,path:/b}", "{properties:{color:{enum:[red]}},required:[color],type:object}",
		`left out POST "/a": $ref "api/ops/invalid.yaml": yaml: line 2: mapping values are not allowed in this context`,
		`left out PUT "/a": $ref "api/ops/missing.yaml": open api/ops/missing.yaml: file does not exist`,
		`left out DELETE "/b": $ref "http://127.0.0.1:1/p.yaml": a URL is never fetched; ` +
			`save the file beside the document, and reference its path`,
		`left out GET "/d": the chain of $ref values is circular`,
		`left out "/c": $ref "#/nowhere": the target is not defined`,
	}, describeResult(result))
}

func TestSwaggerIsImported(t *testing.T) {
	const document = `
swagger: 2.0
host: api.test
schemes: [http, https]
basePath: /v1
consumes: [application/json]
securityDefinitions: {key: {type: apiKey, in: query, name: key}}
parameters: {ids: {name: ids, in: query, type: array, items: {type: integer}, required: true}}
paths:
  /a:
    get:
      parameters:
      - {$ref: "#/parameters/ids"}
      - {name: tabs, in: query, type: array, collectionFormat: tsv}
      - {name: many, in: query, type: array, collectionFormat: multi}
      - {name: key, in: query, type: string}
    post:
      parameters:
      - {name: photo, in: formData, type: file, required: true}
      - {name: tags, in: formData, type: array, collectionFormat: pipes}
      - {name: token, in: header, type: string, required: true, description: Authentication token.}
    put:
      parameters: [{name: item, in: body, required: true, schema: {$ref: "#/definitions/Item"}}]
definitions:
  Item: {required: [n], properties: {n: {type: number, minimum: 0, exclusiveMinimum: true, x-nullable: true}}}`
	assertImport(t, document,
		"get_a {method:GET,path:/a,parameters:[{name:ids,in:query,style:form,explode:false},"+
			"{name:tabs,in:query,style:tabDelimited}]}",
		"{properties:{ids:{items:{type:integer},type:array},many:{type:array},tabs:{type:array}},required:[ids],"+
			"type:object}",
		"post_a {method:POST,path:/a,parameters:[{name:photo,in:body,file:true},"+
			"{name:tags,in:body,style:pipeDelimited},{name:token,in:header}],"+
			"contentTypes:[application/x-www-form-urlencoded,multipart/form-data]}",
		"{properties:{photo:"+fileSchema+",tags:{type:array},token:{type:string}},required:[photo],type:object}",
		"put_a {method:PUT,path:/a,contentTypes:[application/json]}",
		"{properties:{n:{exclusiveMinimum:0,type:[number,null]}},required:[n],type:object}",
		`get_a: left out the query parameter "key", which is the API key; a ToolPermission's credential supplies it`,
		`post_a: the parameter "token" is a credential, so it is optional; `+
			`remove it from inputSchema if agents must not send their own`)
	result := testutil.Must(importFiles(Options{}, "api/root.yaml", document))(t)
	testutil.AssertEqual(t, "url", "https://api.test/v1", result.URL)
}

func TestParametersKeepLocationAndStyle(t *testing.T) {
	assertImport(t, `
openapi: 3.2.0
paths:
  /files/{+path}: {get: {operationId: read}}
  /tags/{name}/{ids}:
    parameters: [{name: ids, in: path, style: matrix, explode: true, schema: {type: array}}]
    put:
      operationId: rename
      parameters:
      - {name: name, in: path, description: "Encode a slash as %2F."}
      - {name: Name, in: header}
      - {name: Host, in: header}
      - {name: Accept, in: header}
      - {name: session, in: cookie}
      - {name: color, in: query, schema: {type: object}}
      - {name: where, in: query, content: {application/json: {schema: {type: object}}}}
      - {name: dry, in: query, style: form, explode: false, schema: {type: boolean}}
      requestBody: {content: {application/json: {schema: {properties: {name: {pattern: "("}}}}}}
  /search:
    query:
      operationId: search
      parameters: [{name: age, in: query, style: deepObject, schema: {anyOf: [{type: object}, {type: integer}]}}]
      requestBody: {content: {application/x-www-form-urlencoded: {$ref: "#/components/mediaTypes/form"}}}
    get:
      operationId: find
      parameters:
      - {in: querystring, content: {application/x-www-form-urlencoded: {schema: {properties: {q: {}}}}}}
    trace: {}
    additionalOperations: {COPY: {}}
webhooks: {paid: {}}
components:
  mediaTypes: {form: {schema: {properties: {lines: {type: array}}}, encoding: {lines: {style: deepObject}}}}`,
		"read {method:GET,path:/files/{path},parameters:[{name:path,in:path,multiSegment:true}]}",
		"{properties:{path:{minLength:0,type:string}},required:[path],type:object}",
		"find {method:GET,path:/search}", "{properties:{q:{}},type:object}",
		"search {method:QUERY,path:/search,query:[age],style:deepObject,"+
			"contentTypes:[application/x-www-form-urlencoded]}",
		"{properties:{age:{anyOf:[{type:object},{type:integer}]},lines:{type:array}},type:object}",
		"rename {method:PUT,path:/tags/{name}/{ids},query:[dry],parameters:[{name:name,in:body,argument:body_name},"+
			"{name:ids,in:path,style:matrix,explode:true},{name:Name,in:header,argument:header_Name},"+
			"{name:session,in:cookie},{name:color,in:query,style:form},"+
			"{name:where,in:query,contentType:application/json}],contentTypes:[application/json]}",
		"{properties:{body_name:{},color:{type:object},dry:{type:boolean},header_Name:{},ids:{type:array},"+
			"name:{pattern:^[^/]+(/[^/]+)*$},session:{},where:{type:object}},required:[name,ids],type:object}",
		`left out COPY "/search": the method is not supported`,
		`left out TRACE "/search": the method is not supported`,
		`rename: left out the header parameter "Host", which only the sidecar may set`,
		`rename: "name" is in the path and in the body, so the latter is the separate argument "body_name"`,
		`rename: "Name" is in the path and in the header, so the latter is the separate argument "header_Name"`,
		`rename: left out the pattern "(", which is not a valid regular expression`,
		`left out the section "webhooks", which has paid`)
}

func TestBodiesBecomeArguments(t *testing.T) {
	assertImport(t, `
openapi: 3.1.0
paths:
  /a:
    get: {requestBody: {content: {application/json: {schema: {properties: {q: {}}}}}}}
    post:
      requestBody:
        content:
          application/json: {schema: {properties: {title: {type: string}}}}
          application/xml: {}
          multipart/form-data:
            schema:
              properties: {title: {type: string}, meta: {type: object}, scans: {items: {contentMediaType: image/png}}}
    put: {requestBody: {required: true, content: {image/*: {}, application/octet-stream: {}}}}
    patch: {requestBody: {content: {text/csv: {}}}}
    delete:
      requestBody: {content: {application/json: {schema: {oneOf: [{properties: {ids: {}}}, {type: array}]}}}}
  /b: {post: {requestBody: {content: {multipart/related: {}}}}}`,
		"get_a {method:GET,path:/a}", "{properties:{},type:object}",
		"post_a {method:POST,path:/a,parameters:[{name:meta,in:body,contentType:application/json},"+
			"{name:scans,in:body,file:true}],contentTypes:[application/json,multipart/form-data]}",
		"{properties:{meta:{type:object},scans:{items:"+fileSchema+",type:array},title:{type:string}},type:object}",
		"put_a {method:PUT,path:/a,parameters:[{name:$body,in:body,file:true}],"+
			"contentTypes:[application/octet-stream,image/*,*/*]}",
		"{properties:{$body:"+fileSchema+"},required:[$body],type:object}",
		"patch_a {method:PATCH,path:/a,contentTypes:[text/csv]}", "{properties:{$body:{type:string}},type:object}",
		"delete_a {method:DELETE,path:/a,contentTypes:[application/json]}", "{properties:{ids:{}},type:object}",
		`left out POST "/b": a multipart body can be checked only as multipart/form-data`,
		"get_a: left out the body, which a GET request cannot have",
		`post_a: left out the media type "application/xml", whose arguments differ from those of "application/json"`,
		"delete_a: left out the forms of the body that are not an object")
}

func TestOperationServersFollowTheServerURL(t *testing.T) {
	const document = `
openapi: 3.0.3
servers: [{url: "https://api.test/v1/"}]
paths:
  /a: {get: {servers: [{url: "https://api.test/v1"}]}}
  /b: {servers: [{url: "https://{host}/v1", variables: {host: {default: uploads.test}}}], get: {}}
  /c: {get: {servers: [{url: "https://api.test/v2"}]}}
  /d: {get: {servers: [{url: "https://api.test/v1/beta"}]}}`
	for serverURL, expected := range map[string][]string{
		"":                    {"", "https://uploads.test/v1", "https://api.test/v2", "https://api.test/v1/beta"},
		"https://api.test/v1": {"", "https://uploads.test/v1", "https://api.test/v2", "https://api.test/v1/beta"},
		"http://mock/api": {
			"", "", "http://mock/v2", "http://mock/api/beta",
			`get_b: the operation's server "https://uploads.test/v1" is replaced, as the document's is; ` +
				"set http.url to use another host",
		},
	} {
		result := testutil.Must(importFiles(Options{ServerURL: serverURL}, "api/root.yaml", document))(t)
		var actual []string
		for _, tool := range result.Tools {
			actual = append(actual, tool.HTTP.URL)
		}
		testutil.AssertEqual(t, "URLs with "+serverURL, expected, append(actual, result.Warnings...))
	}
}

func TestSelectionReportsExcludedOperations(t *testing.T) {
	const document = `
openapi: 3.0.0
paths:
  /issues: {get: {operationId: list, tags: [Issues]}, post: {operationId: create, tags: [Issues]}}
  /issues/{id}/labels: {get: {operationId: labels, tags: [labels]}}
  /users/{name}: {get: {operationId: user}}`
	for _, c := range []struct {
		selection Selection
		expected  string
	}{
		{Selection{Tags: []string{"issues"}}, "2 of 4 operations, which are not selected: labels, user"},
		{Selection{Tags: []string{"issues", "labels"}, Methods: []string{"get"}}, "selected: create, user"},
		{Selection{Paths: []string{"/issues/**"}}, "selected: user"},
		{Selection{Paths: []string{"/issues/*/labels", "/users/{login}/"}}, "selected: list, create"},
		{Selection{Tags: []string{"labels", "lables"}}, `no operation has the tag "lables"; did you mean "labels"?`},
		{Selection{Paths: []string{"/users"}}, "a pattern that ends in /** includes the paths below it"},
		{Selection{Methods: []string{"PUT"}}, `no operation has the method "PUT"`},
		{Selection{Tags: []string{"labels"}, Methods: []string{"POST"}}, "tags, paths and methods together"},
	} {
		result, err := importFiles(Options{Selection: c.selection}, "api/root.yaml", document)
		actual := fmt.Sprint(err)
		if err == nil {
			actual = strings.Join(result.Warnings, "\n")
		}
		if !strings.HasSuffix(actual, c.expected) {
			t.Errorf("%v: got %q, expected the suffix %q", c.selection, actual, c.expected)
		}
	}
}

func TestInvalidDocumentIsRejected(t *testing.T) {
	aliases := "openapi: 3.0.0\na0: &a0 [x, x]\n"
	for i := range 40 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for document, expected := range map[string]string{
		"openapi: 4.0.0":                         `version is "4.0.0"`,
		"swagger: '1.2'":                         `version is "1.2"`,
		"openapi: 3.0.0":                         "no operation",
		"openapi: 3.0.0\npaths: {}\npaths: {}\n": `line 3: the key "paths" is defined twice`,
		aliases:                                  "aliases expand too far",
	} {
		if _, err := importFiles(Options{}, "api/root.yaml", document); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%.40q: got %v, expected %q", document, err, expected)
		}
	}
}
