package manifest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/testutil"
)

const (
	apiVersionLine = "apiVersion: toolremit.dev/v1alpha1\n"
	permission     = apiVersionLine + `kind: ToolPermission
metadata: {name: files}
spec:
  server: files
  rules:
  - tools: [read_file]
    actions: [read]
    arguments:
      files[*].path:
        paths: ["docs/**"]
        optional: true
      id: {schema: {const: 9007199254740993}}
`
	role = apiVersionLine + "kind: AgentRole\nmetadata: {name: reader}\n" +
		"spec:\n  serviceAccounts: [agent]\n  permissions: [files]\n"
	server = apiVersionLine + "kind: ToolServer\nmetadata: {name: files}\nspec:\n  protocol: Local\n"
)

func parseText(text string) (*Set, error) {
	files, err := ReadFiles([]string{Stdin}, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return Parse(files, "team")
}

func mustParse(t testing.TB, text string) *Set {
	t.Helper()
	set, err := parseText(text)
	testutil.RequireNoError(t, err)
	return set
}

func convertYAMLToJSON(text string) string {
	converted, _ := yaml.YAMLToJSON([]byte(text))
	return string(converted)
}

func formatListItem(text string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
}

func mustReplace(text, old, replacement string) string {
	if !strings.Contains(text, old) {
		panic("no " + old)
	}
	return strings.Replace(text, old, replacement, 1)
}

func TestEquivalentEncodingsLoadIdentically(t *testing.T) {
	canonical := permission + "---\n" + role
	expected := mustParse(t, canonical)
	schema := expected.Permissions[0].Spec.Rules[0].Arguments["id"].Schema.Raw
	testutil.AssertEqual(t, "schema", `{"const":9007199254740993}`, string(schema))
	testutil.AssertEqual(t, "namespace", "team", expected.Roles[0].Namespace)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(canonical)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(canonical, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + canonical,
		"UTF-16":          utf16,
		"no final break":  strings.TrimSpace(canonical),
		"empty documents": "---\n# nothing\n---\n---\n" + permission +
			"--- # next\n\n---\nnull\n---\n" + role + "...\n---",
		"anchors": mustReplace(mustReplace(canonical, "{name: files}", "{name: &name files}"), "server: files",
			"server: *name"),
		"merge": mustReplace(canonical, "  - tools: [read_file]\n",
			"  - <<: {tools: [read_file], actions: [delete]}\n"),
		"YAML 1.1": mustReplace(canonical, "optional: true", "optional: yes"),
		"List":     "apiVersion: v1\nkind: List\nitems:\n" + formatListItem(permission) + formatListItem(role),
		"typed list": permission + "---\n" + apiVersionLine + "kind: AgentRoleList\nitems:\n" +
			formatListItem(mustReplace(role, apiVersionLine+"kind: AgentRole\n", "")),
		"JSON stream":     convertYAMLToJSON(permission) + "\n" + convertYAMLToJSON(role),
		"JSON, then YAML": convertYAMLToJSON(permission) + "\n---\n" + role,
		"exported": mustReplace(canonical, "{name: reader}", "{name: reader, creationTimestamp: null}") +
			"status: {pods: 3}\n",
		"harmless null": canonical + "  egress:\n",
		"other files": canonical + "---\nresources: [policy.yaml]\n---\napiVersion: v2\nname: chart\n" +
			"---\n- {op: remove, path: /spec}\n" +
			"---\napiVersion: other.example/v1\nkind: ToolServer\nspec: {anything: 1}\n---\nagent: a\ncases: []\n",
	} {
		t.Run(name, func(t *testing.T) {
			actual := mustParse(t, text)
			testutil.AssertEqual(t, "permissions", expected.Permissions, actual.Permissions)
			testutil.AssertEqual(t, "roles", expected.Roles, actual.Roles)
			testutil.AssertEqual(t, "servers", nil, actual.Servers)
		})
	}
}

// rejectedManifests are manifests that the API server rejects too.
var rejectedManifests = map[string]struct{ text, expected string }{
	"misspelt": {
		mustReplace(permission, "paths:", "pahts:"),
		`stdin:11: ToolPermission/files: spec.rules[0].arguments[files[*].path].pahts: unknown field; ` +
			`did you mean "paths"?`,
	},
	"wrong case": {
		mustReplace(permission, "arguments:", "Arguments:"),
		`stdin:9: ToolPermission/files: spec.rules[0].Arguments: unknown field; did you mean "arguments"?`,
	},
	"metadata": {
		mustReplace(role, "{name: reader}", "{name: reader, namespce: x}"),
		`stdin:3: AgentRole/reader: metadata.namespce: unknown field; did you mean "namespace"?`,
	},
	"no name":  {mustReplace(role, "{name: reader}", "{}"), "stdin:3: AgentRole: metadata.name: Required"},
	"bad name": {mustReplace(role, "reader", "Reader"), "metadata.name: Invalid value"},
	"no spec":  {apiVersionLine + "kind: ToolGuardrail\nmetadata: {name: g}\n", "spec: is required"},
	"no actions": {
		mustReplace(permission, "    actions: [read]\n", ""),
		"stdin:7: ToolPermission/files: spec.rules[0].actions: is required",
	},
	"emptied list": {mustReplace(permission, `["docs/**"]`, "[]"), "stdin:11: "},
	"emptied when": {
		permission + "    when: \"\"\n",
		"stdin:14: ToolPermission/files: spec.rules[0].when: should be at least 1 chars long",
	},
	"null item": {mustReplace(permission, `["docs/**"]`, "[null]"), "stdin:11: "},
	"enum": {
		mustReplace(permission, "[read]", "[Read]"),
		`stdin:8: ToolPermission/files: spec.rules[0].actions[0]: "Read" is not one of read, write, delete; ` +
			`did you mean "read"?`,
	},
	"Norway": {mustReplace(role, "[agent]", "[no]"), "unless they are quoted"},
	"bound": {
		role + "  limits: [{calls: 0, per: Session}]\n",
		"stdin:7: AgentRole/reader: spec.limits[0].calls: should be greater than or equal to 1",
	},
	"overflow": {role + "  limits: [{calls: 4294967297, per: Session}]\n", "stdin:7: "},
	"set":      {mustReplace(role, "[agent]", "[agent, agent]"), "spec.serviceAccounts[1]: Duplicate value"},
	"map list": {server + "  tools: [{name: a}, {name: a}]\n", "spec.tools[1]: Duplicate value"},
	"rule": {
		role + "  limits:\n  - {calls: 1}\n",
		"stdin:8: AgentRole/reader: spec.limits[0]: window may be left out only with per: Session",
	},
	"rule that fails": {role + "  limits: [{calls: 1, window: 1d}]\n", "window must be a duration"},
	"empty user":      {role + "  user: {}\n", "set exactly one of jwt and trustHeader"},
	"rule in a map": {
		mustReplace(permission, "optional: true", "urls: [x]"),
		"stdin:10: ToolPermission/files: spec.rules[0].arguments[files[*].path]: set only one of",
	},
	"kind": {
		mustReplace(role, "AgentRole", "AgentRoles"),
		`stdin:2: kind: toolremit.dev/v1alpha1 has no kind "AgentRoles"; did you mean "AgentRole"?`,
	},
	"no kind": {mustReplace(role, "kind:", "Kind:"), "kind: is required"},
	"version": {
		mustReplace(role, "v1alpha1", "v1"),
		`stdin:1: apiVersion: must be toolremit.dev/v1alpha1, not "toolremit.dev/v1"`,
	},
	"group":          {mustReplace(role, "toolremit.dev", "toolrmeit.dev"), "apiVersion: must be"},
	"no apiVersion":  {mustReplace(role, "apiVersion", "apiversion"), "apiVersion: must be"},
	"cut short":      {"apiVersion: toolre", "apiVersion: must be"},
	"bare list":      {formatListItem(role), "a bare list"},
	"text":           {"just words\n", "plain text"},
	"syntax":         {role + "---\na: 1\nb: c: d\n", "stdin:9: not valid YAML: mapping values"},
	"tab":            {mustReplace(role, "  permissions", "\tpermissions"), "not tabs"},
	"no-break space": {mustReplace(role, "kind: ", "kind:\u00a0"), "no-break space"},
	"in a List": {
		"# first\n---\napiVersion: v1\nkind: List\nitems:\n" + formatListItem(role+"  suspnd: true\n"),
		`stdin:12: AgentRole/reader: spec.suspnd: unknown field`,
	},
	"in JSON": {
		"\n" + mustReplace(convertYAMLToJSON(role), `"permissions"`, "\n\n\t\"permission\""),
		"stdin:4: AgentRole/reader: spec.permission: unknown field",
	},
	"Secret": {
		"apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringdata: {a: b}\n",
		`stdin:4: Secret/s: stringdata: unknown field; did you mean "stringData"?`,
	},
	"Secret's type": {
		"apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: 1234}\n", `stdin:4: Secret/s: stringData`,
	},
}

// lossyManifests are manifests of which kubectl and the API server would silently drop a part.
var lossyManifests = map[string]struct{ text, expected string }{
	"emptied paths": {
		mustReplace(permission, ` ["docs/**"]`, ""),
		"stdin:11: ToolPermission/files: spec.rules[0].arguments[files[*].path].paths: has no value",
	},
	"emptied argument": {mustReplace(permission, " {schema: {const: 9007199254740993}}", ""), "stdin:13: "},
	"emptied user":     {role + "  user:\n", "spec.user: has no value"},
	"emptied limits":   {role + "  limits:\n", "spec.limits: has no value"},
	"repeated key":     {permission + "    arguments: {}\n", `stdin:14: "arguments" is given twice`},
	"no separator":     {role + role, `stdin:7: "apiVersion" is given twice`},
	"repeated in JSON": {"{\"a\": 1,\n\"a\": 2}", "stdin:2: duplicate"},
	"repeated object": {
		role + "---\n" + role, "stdin:10: AgentRole/reader: metadata.name: is already defined at stdin:3",
	},
	"one float64": {
		role + "  attributes: {a: 1e30, b: 1000000000000000000000000000001}\n", "stdin:7: Kubernetes cannot tell",
	},
	"CR line ends":  {strings.ReplaceAll(role+"---\n"+server, "\n", "\r"), "LF or CRLF"},
	"after the end": {role + "...\n" + server, "not valid YAML"},
}

func TestErrorsNameFileLineAndField(t *testing.T) {
	for _, cases := range []map[string]struct{ text, expected string }{rejectedManifests, lossyManifests} {
		for name, c := range cases {
			if set, err := parseText(c.text); set != nil || err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("%s: got %v\nexpected %s", name, err, c.expected)
			}
		}
	}
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	const numbers = `{"a":123456789012345678901234567890,"b":0.12345678901234567890123,"c":18446744073709551615,` +
		`"d":-9223372036854775808,"e":0.1}`
	set := mustParse(t, role+"  attributes: "+numbers+"\n")
	testutil.AssertEqual(t, "attributes", numbers, string(set.Roles[0].Spec.Attributes.Raw))
}

func TestGuardrailsSelectByNamespaceLabels(t *testing.T) {
	buildGuardrail := func(name, labels string) string {
		return "---\n" + apiVersionLine + "kind: ToolGuardrail\nmetadata: {name: " + name + "}\n" +
			"spec: {namespaceSelector: {matchLabels: " + labels + "}}\n"
	}
	set := mustParse(t, role+"---\napiVersion: v1\nkind: Namespace\nmetadata: {name: team, labels: {env: prod}}\n"+
		buildGuardrail("prod", "{env: prod}")+buildGuardrail("named", "{kubernetes.io/metadata.name: other}"))
	for namespace, expected := range map[string]string{"team": "prod", "other": "named"} {
		if actual := set.GetObjects(namespace).Guardrails; len(actual) != 1 || actual[0].Name != expected {
			t.Errorf("%s has %+v, expected %s", namespace, actual, expected)
		}
	}
	if len(set.GetObjects("team").Roles) != 1 || len(set.GetObjects("other").Roles) != 0 {
		t.Error("unexpected role counts, expected 1 in the namespace team and 0 in other")
	}
}

func TestResourceExhaustingFilesAreRejected(t *testing.T) {
	aliasBomb := []byte("a0: &a0 [x, x]\n")
	for i := range 40 {
		aliasBomb = fmt.Appendf(aliasBomb, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, text := range map[string]string{
		"aliases": string(aliasBomb),
		"cycle":   "a: &a [*a]",
		"nesting": strings.Repeat("[", 20_000),
		"size":    strings.Repeat("#", MaxFileSize+1),
	} {
		if _, err := parseText(text); err == nil {
			t.Errorf("%s: loaded, expected an error", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(permission + "---\n" + role)
	for _, c := range rejectedManifests {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := parseText(text)
		if (set == nil) == (err == nil) {
			t.Fatalf("got %v and %v, expected either a set or an error", set, err)
		}
		if set == nil {
			return
		}
		exported, _ := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": set.Export()})
		reparsed, err := parseText(string(exported))
		if err != nil || reparsed.Len() != set.Len() || len(reparsed.FindProblems()) != len(set.FindProblems()) {
			t.Fatalf("parsing the export %s: %v, expected the same object and problem counts", exported, err)
		}
	})
}

func TestSecretsMergeStringData(t *testing.T) {
	set := mustParse(t,
		"apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {a: b2xk, b: a2VwdA==}\nstringData: {a: new}\n")
	testutil.AssertEqual(t, "data", map[string][]byte{"a": []byte("new"), "b": []byte("kept")},
		set.GetSecret("team", "s").Data)
	testutil.AssertEqual(t, "Secret in another namespace", nil, set.GetSecret("other", "s"))
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func TestDirectoriesLoadEachFileOnce(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir+"/role.YML", role)
	writeFile(t, dir+"/sub/permission.json", convertYAMLToJSON(permission))
	for _, skipped := range []string{"README.md", "role.yaml~", ".git/role.yaml", "node_modules/role.yaml"} {
		writeFile(t, dir+"/"+skipped, role)
	}
	testutil.RequireNoError(t, os.Symlink("role.YML", dir+"/same.yaml"))
	testutil.RequireNoError(t, os.Symlink("..", dir+"/sub/loop"))
	set, err := Load([]string{dir, dir + "/sub", dir + "/role.YML"}, nil, "team")
	if err != nil || len(set.Roles) != 1 || len(set.Permissions) != 1 {
		t.Fatalf("got %+v, %v; expected one role and one permission", set, err)
	}
	testutil.RequireNoError(t, os.Symlink("gone", dir+"/guardrail.yaml"))
	if _, err := Load([]string{dir}, nil, "team"); err == nil {
		t.Fatal("Load ignored a dangling symlink to a manifest, expected an error")
	}
}

func TestMountedVolumeFollowsSwaps(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.Symlink("..data/role.yaml", dir+"/role.yaml"))
	for _, name := range []string{"one", "two", "three"} {
		writeFile(t, dir+"/.."+name+"/role.yaml", mustReplace(role, "reader", name))
		testutil.RequireNoError(t, os.Symlink(".."+name, dir+"/..data_tmp"))
		testutil.RequireNoError(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
		set, err := Load([]string{dir}, nil, "team")
		if err != nil || len(set.Roles) != 1 || set.Roles[0].Name != name {
			t.Fatalf("version %s: got %+v, %v, expected one role named as the version", name, set, err)
		}
	}
}
