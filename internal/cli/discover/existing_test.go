package discover

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/testutil"
)

const apiHeader = "openapi: 3.0.3\nservers: [{url: 'https://api.test'}]\npaths:\n"

func importPaths(t *testing.T, paths string, options openapi.Options) *Catalog {
	t.Helper()
	return testutil.Must(Import([]byte(apiHeader+paths), Options{Options: options}))(t)
}

// updateFromPaths updates text as the command does.
func updateFromPaths(t *testing.T, text, paths string, selection openapi.Selection) (updated, summary string) {
	t.Helper()
	existing := testutil.Must(FindExistingServer([]byte(text), "", ""))(t)
	options := openapi.Options{Selection: selection, ServerURL: existing.Spec.URL, Existing: existing.Catalog}
	return updateManifest(t, importPaths(t, paths, options), text)
}

func listToolNames(tools []v1alpha1.Tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestUpdateRepeatsTheSelection(t *testing.T) {
	const paths = `
  /a: {get: {operationId: a, tags: [x]}}
  /b: {get: {operationId: b, tags: [y]}}
  /c: {get: {operationId: c, tags: [z]}}`
	const extendedPaths = paths + "\n  /d: {get: {operationId: d, tags: [x]}}"
	selectTag := func(tag string) openapi.Selection { return openapi.Selection{Tags: []string{tag}} }
	text := renderManifest(t, importPaths(t, paths, openapi.Options{Selection: selectTag("x")}), false)
	text, summary := updateFromPaths(t, text, paths, selectTag("y"))
	testutil.AssertEqual(t, "changes for a second tag", "added b: proposed action: read\n", summary)
	text, summary = updateFromPaths(t, text, extendedPaths, openapi.Selection{})
	testutil.AssertEqual(t, "changes without a selection", "added d: proposed action: read\n", summary)
	testutil.AssertEqual(t, "tools", []string{"a", "b", "d"}, listToolNames(loadTools(t, text)))
	again, _ := updateFromPaths(t, text, strings.Replace(extendedPaths, "a, tags: [x]", "a", 1), selectTag("y"))
	testutil.AssertEqual(t, "manifest after a tool loses its tag", text, again)
}

func TestUpdateKeepsToolNamesAndDeletions(t *testing.T) {
	catalog := importPaths(t, "  /a: {get: {}, delete: {}}", openapi.Options{})
	text := renderManifest(t, catalog, false)
	text = text[:strings.Index(text, "  - name: delete_a")]
	text, summary := updateFromPaths(t, text, `
  /a: {get: {operationId: list, parameters: [{name: q, in: query}]}, delete: {operationId: purge}}`,
		openapi.Selection{})
	testutil.AssertEqual(t, "changes", "changed get_a: inputSchema differs, adds \"q\"\n", summary)
	testutil.AssertEqual(t, "tools", []string{"get_a"}, listToolNames(loadTools(t, text)))
}

func TestUpdateKeepsTheMeaningOfArguments(t *testing.T) {
	const (
		jsonBody  = "requestBody: {content: {application/json: {schema: {properties: {%s: {}}}}}}"
		operation = "  /tags/{name}: {put: {operationId: put, %s}}"
	)
	buildPaths := func(field, members string) string {
		return strings.Replace(operation, "%s", members+strings.Replace(jsonBody, "%s", field, 1), 1)
	}
	generated := renderManifest(t, importPaths(t, buildPaths("color", ""), openapi.Options{}), false)
	edited := strings.Replace(generated, "color: {}", "color: {enum: [red]}", 1)
	header := "parameters: [{name: X-Store, in: header}], "
	for _, c := range []struct{ text, paths, reason string }{
		{generated, buildPaths("name", ""), `"name" in the body would be the separate argument "body_name"`},
		{
			generated, "  /tags/{name}: {put: {operationId: put, parameters: [{name: color, in: header}]}}",
			`the argument "color" would stand for "color" in the header instead of "color" in the body`,
		},
		{generated, buildPaths("color", "servers: [{url: 'https://other.test'}], "), "operation to https://other.test"},
		{edited, buildPaths("color", header), "you edited one of them"},
	} {
		updated, summary := updateFromPaths(t, c.text, c.paths, openapi.Selection{})
		assertContainsAll(t, summary, c.reason)
		testutil.AssertEqual(t, "tools", loadTools(t, c.text), loadTools(t, updated))
	}
	updated, _ := updateFromPaths(t, generated, buildPaths("color", header), openapi.Selection{})
	testutil.AssertEqual(t, "parameters of an unedited tool",
		[]v1alpha1.HTTPParameter{{Name: "X-Store", In: v1alpha1.InHeader}},
		loadTools(t, updated)[0].HTTP.Parameters)
}
