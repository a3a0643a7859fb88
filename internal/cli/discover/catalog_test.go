package discover

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/shared/textutil"
	"toolremit.dev/toolremit/internal/testutil"
)

func formatTool(name, description, extraMembers string) string {
	quoted, _ := json.Marshal(description)
	return fmt.Sprintf(
		`{"name":%q,"description":%s,"inputSchema":{"type":"object","properties":{"id":{"type":"string"}}}%s}`,
		name,
		quoted,
		extraMembers,
	)
}

const readOnly = `,"annotations":{"readOnlyHint":true}`

func readTools(t *testing.T, tools ...string) *Catalog {
	t.Helper()
	catalog, err := Import([]byte(`{"tools":[`+strings.Join(tools, ",")+`]}`), Options{})
	testutil.RequireNoError(t, err)
	catalog.Spec.URL = "http://notes/mcp"
	return catalog
}

func renderManifest(t *testing.T, catalog *Catalog, asJSON bool) string {
	t.Helper()
	text, err := catalog.EncodeManifest("notes", "", asJSON)
	testutil.RequireNoError(t, err)
	return string(text)
}

// loadTools parses a manifest as kubectl would, and returns the tools of its first ToolServer.
func loadTools(t *testing.T, text string) []v1alpha1.Tool {
	t.Helper()
	set, err := manifest.Parse([]manifest.File{{Name: "notes.yaml", Data: []byte(text)}}, "default")
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return set.Servers[0].Spec.Tools
}

func updateManifest(t *testing.T, catalog *Catalog, text string) (updated, summary string) {
	t.Helper()
	out, changes, err := catalog.UpdateManifest([]byte(text), "", "")
	testutil.RequireNoError(t, err)
	for _, change := range changes {
		summary += fmt.Sprintf("%s %s: %s\n", change.Kind, change.Tool, strings.Join(change.Notes, "; "))
	}
	return string(out), summary
}

func assertContainsAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("expected %q in\n%s", part, text)
		}
	}
}

func TestActionDefaultsToWrite(t *testing.T) {
	for hints, expected := range map[string]v1alpha1.Action{
		`null`:                      "write",
		`{}`:                        "write",
		`{"readOnlyHint":true}`:     "read",
		`{"readOnlyHint":"true"}`:   "write",
		`{"destructiveHint":true}`:  "delete",
		`{"destructiveHint":false}`: "write",
		`{"readOnlyHint":true,"destructiveHint":true}`: "write",
	} {
		catalog := readTools(t, formatTool("a", "", `,"annotations":`+hints))
		testutil.AssertEqual(t, "action for "+hints, expected, catalog.Spec.Tools[0].Action)
	}
}

func TestInvalidToolDoesNotAffectOtherTools(t *testing.T) {
	catalog := readTools(t, formatTool("twice", "a", ""), formatTool("twice", "b", ""), `{"name":"bare"}`, `7`,
		formatTool("", "", ""), formatTool("long", strings.Repeat("x", 40000), ""))
	tools := loadTools(t, renderManifest(t, catalog, false))
	if len(tools) != 1 || tools[0].Name != "long" || len(catalog.Warnings) != 6 {
		t.Errorf(`got %v and %q, expected only the tool "long" and 6 warnings`, tools, catalog.Warnings)
	}
}

func TestImportErrorNamesTheProblem(t *testing.T) {
	for document, expected := range map[string]string{
		`{"tools":[`:  "not valid JSON",
		`{"a":1}`:     "tools/list",
		`{"tools":5}`: `"tools"`,
		`{"result":{"tools":[],"nextCursor":"2"}}`: "one page",
	} {
		if _, err := Import([]byte(document), Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", document, err, expected)
		}
	}
}

func TestDescriptionRoundTripsWithInvisibleCharactersEscaped(t *testing.T) {
	for _, text := range []string{
		"on", "N", "null", "1e3", "0o7", "12:30", "~", "a: b # c", "two\nlines\n",
		"\n lead", "a\n\tb", "a \nb\n\n", "a\n---\nkind: Secret", "<<",
		"\x1b[2J", "é\u202e\u200b\u00a0\u0085\u2028", "smile \U0001F600 \u26a0\ufe0f", "tag \U000E0041\U000E0100",
	} {
		for _, asJSON := range []bool{false, true} {
			catalog := readTools(t, formatTool("a", text, ""))
			written := renderManifest(t, catalog, asJSON)
			actual := loadTools(t, written)[0].Description
			if actual != text || textutil.EscapeBlock(written) != written {
				t.Errorf("expected description %q and escaped output, got %q from\n%q", text, actual, written)
			}
			if again, summary := updateManifest(t, catalog, written); again != written || summary != "" {
				t.Errorf("%q: expected no changes from the same catalog, got %s\n%s", text, summary, again)
			}
		}
	}
}

func TestUpdateKeepsEditsAndShowsChanges(t *testing.T) {
	first := readTools(
		t,
		formatTool("plain", "Old", readOnly),
		formatTool("edited", "Mine soon", ""),
		formatTool("unwanted", "U", ""),
		formatTool("dropped", "D", ""),
		formatTool("labelled", "L", ""),
		formatTool("turned", "T", readOnly),
		formatTool("same", "S", ""),
	)
	text := renderManifest(t, first, false)
	text = text[:strings.Index(text, "  - name: unwanted")] + text[strings.Index(text, "  - name: dropped"):]
	text = strings.NewReplacer(
		"spec:\n", "\n# Reviewed by the platform team.\nspec:\n  timeout: 30s # slow\n\n",
		"description: Mine soon\n    action: write", "description: My words\n    action: delete # it is for ever",
		"  - name: labelled\n", "\n  - name: labelled\n    sessionLabels: [untrusted]\n",
	).Replace(text)
	const (
		before = "#  a header\nkind:   ConfigMap\napiVersion: v1\nmetadata: {name: a}\n--- # ours\n"
		after  = "---\n\n# the end\n"
	)
	next := readTools(
		t,
		strings.Replace(formatTool("plain", "New", readOnly), `"id"`, `"key"`, 1),
		formatTool("edited", "Theirs", ""),
		formatTool("unwanted", "U2", ""),
		formatTool("turned", "T", ""),
		formatTool("same", "S", ""),
		formatTool("fresh", "F", readOnly),
	)

	for _, lineEnd := range []string{"\n", "\r\n"} {
		actual, summary := updateManifest(t, next, strings.ReplaceAll(before+text+after, "\n", lineEnd))
		again, _ := updateManifest(t, next, actual)
		if again != actual || strings.Count(actual, lineEnd) != strings.Count(actual, "\n") {
			t.Errorf("expected uniform line endings and an idempotent update, got:\n%q", again)
		}
		actual = strings.ReplaceAll(actual, lineEnd, "\n")
		assertContainsAll(t, actual, before, after,
			"\n\n# Reviewed by the platform team.\nspec:\n  timeout: 30s # slow\n\n  protocol",
			"description: My words\n    action: delete # it is for ever",
			"\n\n  - name: labelled\n    sessionLabels: [untrusted]\n")
		assertContainsAll(t, summary,
			`changed plain: description is now "New"; inputSchema differs, adds "key", drops "id"; pinned`,
			`changed edited: kept your description; the server's description is now "Theirs"`,
			"removed dropped: \n", "removed labelled: kept",
			"changed turned: action is now write", "added fresh: proposed action: read")
		var names []string
		tools := loadTools(t, actual)
		for _, tool := range tools {
			names = append(names, tool.Name)
		}
		testutil.AssertEqual(t, "tools", []string{"plain", "edited", "labelled", "turned", "same", "fresh"}, names)
		testutil.AssertEqual(t, "number of changes in\n"+summary, 6, strings.Count(summary, "\n"))
		testutil.AssertEqual(t, "description of plain", "New", tools[0].Description)
		testutil.AssertEqual(t, "digest of edited", next.Spec.Tools[1].Digest, tools[1].Digest)
		testutil.AssertEqual(t, "action of turned", v1alpha1.ActionWrite, tools[3].Action)
	}
}

func TestUpdateOfHandwrittenManifest(t *testing.T) {
	catalog := readTools(t, formatTool("a", "Theirs", readOnly), formatTool("b", "B", readOnly),
		formatTool("c", "C", ""))
	actual, summary := updateManifest(t, catalog, `
apiVersion: v1
kind: List
items:
  - apiVersion: toolremit.dev/v1alpha1
    kind: ToolServer
    metadata: {name: notes}
    spec:
      protocol: MCP
      url: http://notes/mcp
      tools:
        - &first {name: a, description: Mine}
        - <<: *first
          name: b
`)
	assertContainsAll(t, actual, "      tools:\n        - &first {name: a, description: Mine, inputSchema:",
		"- <<: *first")
	assertContainsAll(t, summary, "kept your description", "added c")
	tools := loadTools(t, actual)
	testutil.AssertEqual(t, "tool count", 3, len(tools))
	testutil.AssertEqual(t, "action of a", "", tools[0].Action)
	testutil.AssertEqual(t, "digest of a", "", tools[0].Digest)
	testutil.AssertEqual(t, "description of b", "Mine", tools[1].Description)
}

func TestUpdateCountsLinesAsYAMLDoes(t *testing.T) {
	text := renderManifest(t, readTools(t, formatTool("a", "A", "")), false)
	for _, input := range []string{
		strings.ReplaceAll(text, "\n", "\r"), strings.Repeat("#\u2028", 50) + "\n" + text + "---",
	} {
		updated, _ := updateManifest(t, readTools(t, formatTool("a", "A", ""), formatTool("b", "B", "")), input)
		testutil.AssertEqual(t, "tool count in\n"+updated, 2, len(loadTools(t, updated)))
	}
}

func TestUpdateKeepsJSON(t *testing.T) {
	next := readTools(t, formatTool("a", "A2", ""), formatTool("b", "B", ""))
	actual, _ := updateManifest(t, next, renderManifest(t, readTools(t, formatTool("a", "A", "")), true))
	testutil.AssertEqual(t, "updated manifest", renderManifest(t, next, true), actual)
}

func TestUpdateRejectsUnmergeableManifests(t *testing.T) {
	catalog := readTools(t, formatTool("a", "A", ""))
	text := renderManifest(t, catalog, false)
	for text, expected := range map[string]string{
		"":                                      "no ToolServer",
		text + "---\n" + text:                   "2 ToolServers",
		"a: [":                                  "line 1",
		"a: &a [*a]":                            "contains itself",
		strings.Replace(text, "MCP", "HTTP", 1): "protocol",
		text + "spec: {}\n":                     "already defined",
		strings.ReplaceAll(text+"---\nkind: Secret\n", "\n", "\r"): "more follows",
	} {
		_, _, err := catalog.UpdateManifest([]byte(text), "", "")
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
