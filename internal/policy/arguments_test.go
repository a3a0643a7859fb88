package policy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

// assertRules checks cases, each of which maps the fields of one rule to calls written as "ARGUMENTS -> OUTCOME".
func assertRules(t *testing.T, claims string, cases map[string][]string) {
	t.Helper()
	for fields, calls := range cases {
		t.Run(fields, func(t *testing.T) {
			p := compilePolicy(t, formatRuleManifests(fields))
			reasons := strings.NewReplacer("no", resourceNotAllowed, "invalid", invalid)
			for _, line := range calls {
				arguments, expected, _ := strings.Cut(line, " -> ")
				assertDecisions(t, p, newCaller(t, claims), decisionCase{"t", arguments, reasons.Replace(expected)})
			}
		})
	}
}

func TestPatternsCheckEveryValueType(t *testing.T) {
	assertRules(t, `{"sub":"user-1","evil":"a/../b"}`, map[string][]string{
		`arguments: {files: {paths: ["**"], except: [/vault/**]}}`: {
			`{"files":["/a","b"]} -> allow`, `{"files":"[id].tsx"} -> allow`, `{"files":["/a","/vault/a"]} -> no`,
			`{"files":"[\"/vault/a\"]"} -> no`,
			`{"files":"\"/vault/a\""} -> no`, `{"files":[["/vault/a"]]} -> no`, `{"files":{"0":"/vault/a"}} -> no`,
			`{"files":[null]} -> no`,
			`{"files":7} -> no`, `{"files":[]} -> no`, `{"files":null} -> no`, `{} -> no`,
		},
		`arguments: {"files[*].path": {paths: [src/**]}}`: {
			`{"files":[{"path":"src/a"},{"path":"src/b"}]} -> allow`,
			`{"files":[{"path":"src/a"},{"path":"b"}]} -> no`, `{"files":[{"path":"src/a"},{}]} -> no`,
			`{"files":{"path":"src/a"}} -> no`, `{"files":["b"]} -> no`, `{"files":[]} -> no`,
			`{"files":[{"path":"src/a","Path":"b"}]} -> invalid`,
		},
		`arguments: {cc: {emails: ["*@example.com"], optional: true}, ` +
			`o.to: {urls: ["https://example.com/**"], optional: true}}`: {
			`{} -> allow`, `{"cc":null,"o":null} -> allow`, `{"cc":[],"o":{}} -> allow`, `{"cc":""} -> allow`,
			`{"cc":[""]} -> no`, `{"cc":false} -> no`,
			`{"CC":"a@example.net"} -> invalid`, `{"o":"{\"to\":\"https://example.net\"}"} -> no`,
			`{"o.to":"https://example.net"} -> invalid`,
		},
		`arguments: {p: {paths: ["/home/${user.sub}/**"]}}`: {
			`{"p":"/home/user-1/a"} -> allow`, `{"p":"/home/user-2/a"} -> no`,
		},
		`arguments: {p: {paths: ["/home/${user.evil}/**"]}}`:            {`{"p":"/home/b/a"} -> no`},
		`arguments: {p: {paths: ["**"], except: ["/${user.gone}/**"]}}`: {`{"p":"/a"} -> no`},
	})
}

func TestBindAndDefault(t *testing.T) {
	assertRules(t, `{"site":"a","id":9007199254740993,"teams":["x",{"y":1}]}`, map[string][]string{
		`arguments: {site: {bind: user.site}}`: {
			`{} -> {"site":"a"}`, `{"site":"A"} -> no`, `{"site":["a"]} -> no`, `{"site":null} -> no`,
			`{"ſite":"b"} -> invalid`,
		},
		`arguments: {id: {bind: user.id}}`: {
			`{} -> {"id":9007199254740993}`, `{"id":9007199254740993.0} -> {"id":9007199254740993}`,
			`{"id":9007199254740992} -> no`, `{"id":"9007199254740993"} -> no`,
		},
		`arguments: {teams: {bind: user.teams}, r: {bind: role.attributes.region}}`: {
			`{} -> {"r":"eu","teams":["x",{"y":1}]}`, `{"teams":["x"]} -> no`,
		},
		`arguments: {filter.site: {bind: user.site}}`: {
			`{} -> {"filter":{"site":"a"}}`, `{"filter":null} -> {"filter":{"site":"a"}}`,
			`{"filter":{"q":1}} -> {"filter":{"q":1,"site":"a"}}`,
			`{"filter":"site=b"} -> no`, `{"filter":{"SITE":"b"}} -> invalid`,
		},
		`arguments: {"rows[*].site": {bind: user.site}}`: {
			`{"rows":[{},{"site":"a"}]} -> {"rows":[{"site":"a"},{"site":"a"}]}`, `{"rows":[{"site":"b"}]} -> no`,
			`{} -> no`,
		},
		`arguments: {size: {default: "20", schema: {maximum: 50}}}, when: "args.size > 5"`: {
			`{} -> {"size":20}`, `{"size":30} -> {"size":30}`, `{"size":51} -> no`, `{"size":5} -> no`,
		},
		`arguments: {size: {default: user.gone}}`: {
			`{} -> no`, `{"size":1} -> allow`,
		},
		`arguments: {"page[size]": {default: "20"}}`: {
			`{} -> {"page[size]":20}`,
		},
		`arguments: {v: {schema: {maximum: 500}}}`: {
			`{"v":200} -> allow`, `{"v":"900"} -> no`, `{"v":[900]} -> no`,
		},
		`arguments: {v: {schema: {items: {pattern: "^ok"}}}}`: {
			`{"v":["ok"]} -> allow`, `{"v":"bad"} -> no`, `{"v":[["bad"]]} -> no`,
		},
		`arguments: {v: {schema: {properties: {a: {maximum: 5}}}}}`: {
			`{"v":{"a":null}} -> allow`, `{"v":{"a":"9"}} -> no`, `{"v":"{\"a\":9}"} -> no`,
		},
		`arguments: {v: {schema: {not: {pattern: bad}}}}`: {
			`{"v":"ok"} -> allow`, `{"v":["bad"]} -> no`,
		},
		`arguments: {v: {schema: {type: [string, integer], allOf: [{maximum: 5}]}}}`: {
			`{"v":"any"} -> allow`, `{"v":9} -> no`,
		},
		`arguments: {v: {schema: {$ref: "#/$defs/d", $defs: {d: {maximum: 500}}}}}`: {
			`{"v":200} -> allow`, `{"v":900} -> no`, `{"v":"900"} -> no`,
		},
		`arguments: {v: {schema: {not: {$ref: "#/$defs/d"}, $defs: {d: {pattern: bad}}}}}`: {
			`{"v":"ok"} -> allow`, `{"v":["bad"]} -> no`,
		},
		`arguments: {v: {schema: {oneOf: [{maximum: 5}, {const: all}]}}}`: {
			`{"v":3} -> allow`, `{"v":"900"} -> no`,
		},
		`arguments: {v: {schema: {if: {maximum: 5}, else: false}}}`: {
			`{"v":3} -> allow`, `{"v":"900"} -> no`,
		},
		`arguments: {v: {schema: {required: [a], properties: {b: {oneOf: [{maximum: 5}]}}}}}`: {
			`{"v":{"a":1}} -> allow`, `{"v":{}} -> no`, `{"v":{"a":1,"b":"9"}} -> no`,
		},
		`arguments: {day: {schema: {format: "date"}}}`: {
			`{"day":"2026-03-02"} -> allow`, `{"day":"soon"} -> no`,
		},
	})
}

func TestConditionsCompareNumbersExactly(t *testing.T) {
	assertRules(t, `{"id":9007199254740993}`, map[string][]string{
		`when: "args.cents <= 500"`: {
			`{"cents":500} -> allow`, `{"cents":5e2} -> allow`, `{"cents":499.5} -> allow`,
			`{"cents":500.00000000000000001} -> no`, `{"cents":18446744073709551615} -> no`,
			`{"cents":1e400} -> no`, `{"cents":"200"} -> no`, `{"cents":[200]} -> no`, `{"cents":null} -> no`,
			`{} -> no`,
		},
		`when: "args.id == user.id"`: {
			`{"id":9007199254740993} -> allow`, `{"id":9007199254740992.0} -> no`,
		},
		`when: "!(5 in args.ids)"`: {
			`{"ids":[4]} -> allow`, `{"ids":[5.0]} -> no`, `{"ids":[5.00000000000000000001]} -> no`,
		},
		`when: "args.id in role.attributes.ids"`: {`{"id":2} -> allow`, `{"id":3} -> no`},
		`when: "args.ok"`:                        {`{"ok":true} -> allow`, `{"ok":"true"} -> no`},
	})
}

func TestComparingDifferentTypesIsError(t *testing.T) {
	assertRules(t, `{"banned":{"a":1}}`, map[string][]string{
		`when: "args.v != 'private'"`: {
			`{"v":"open"} -> allow`, `{"v":null} -> allow`, `{"v":"private"} -> no`, `{"v":["private"]} -> no`,
			`{"v":7} -> no`,
		},
		`when: "!(args.v == true)"`: {
			`{"v":false} -> allow`, `{"v":"true"} -> no`, `{"v":1} -> no`,
		},
		`when: "args.v != 1"`: {
			`{"v":1.5} -> allow`, `{"v":18446744073709551615} -> allow`, `{"v":1.0} -> no`, `{"v":"1"} -> no`,
		},
		`when: "args.v != []"`: {
			`{"v":[1]} -> allow`, `{"v":[]} -> no`, `{"v":"[]"} -> no`,
		},
		`when: "args.v != {}"`: {
			`{"v":{"a":1}} -> allow`, `{"v":{}} -> no`, `{"v":[]} -> no`,
		},
		`when: "!(args.v in ['a', 'b'])"`: {
			`{"v":"c"} -> allow`, `{"v":"a"} -> no`, `{"v":["a"]} -> no`,
		},
		`when: "!(args.v in [true, 'true'])"`: {
			`{"v":false} -> allow`, `{"v":"no"} -> allow`, `{"v":"true"} -> no`, `{"v":1} -> no`,
		},
		`when: "!('a' in args.v)"`: {
			`{"v":[]} -> allow`, `{"v":["b"]} -> allow`, `{"v":{"b":1}} -> allow`, `{"v":[["a"]]} -> no`,
			`{"v":"b"} -> no`,
		},
		`when: "!(args.v in user.banned)"`: {
			`{"v":"b"} -> allow`, `{"v":"a"} -> no`, `{"v":["a"]} -> no`,
		},
		`when: "args.v == 'all' || args.v == 5"`: {
			`{"v":5} -> allow`, `{"v":"all"} -> allow`, `{"v":6} -> no`,
		},
		`when: "args.?v.orValue(null) == null"`: {`{} -> allow`, `{"v":1} -> no`},
		`when: "type(args.v) != string || args.v != 'a'"`: {
			`{"v":1} -> allow`, `{"v":"b"} -> allow`, `{"v":"a"} -> no`,
		},
		`when: "args.v.all(item, item != 'a')"`: {`{"v":["b"]} -> allow`, `{"v":["b",["a"]]} -> no`},
		`when: "(args.v != 'a' ? args.v : args.w) != 'c'"`: {
			`{"v":"b"} -> allow`, `{"v":"a","w":"c"} -> no`, `{"v":["a"],"w":"b"} -> no`,
		},
	})
}

func TestConditionsCanReadEveryVariable(t *testing.T) {
	assertRules(t, `{"sub":"user-1"}`, map[string][]string{
		`when: "[tool, action, server.name, server.url, agent.namespace, agent.serviceAccount, ` +
			`role.name, user.sub, session.id] == ` +
			`['t', 'read', 's', 'http://s.sales.svc/mcp', 'sales', 'bot', 'r', 'user-1', 's1'] && ` +
			`now.getHours() == 10 && session.labels == []"`: {`{} -> allow`},
	})
}

func TestConditionsOverCostLimitAreDenied(t *testing.T) {
	long := "[" + strings.Repeat("1,", 999) + "1]"
	assertRules(t, `{}`, map[string][]string{
		`when: "args.l.all(a, args.l.all(b, args.l.all(c, a == c)))"`: {
			`{"l":[1,1]} -> allow`, `{"l":` + long + `} -> no`,
		},
		`when: "args.l.all(a, a in args.l) && args.l.all(a, a in args.l)"`: {
			`{"l":[1,1]} -> allow`, `{"l":` + long + `} -> no`,
		},
	})
}

func TestKeysThatDifferOnlyInCase(t *testing.T) {
	assertRules(t, `{}`, map[string][]string{
		`when: "!has(args.force)"`: {
			`{"Force":true} -> invalid`, `{"env":{"FORCE":"1"}} -> allow`,
		},
		`when: "!('force' in args.o)"`: {
			`{"o":{"Force":true}} -> invalid`, `{"o":{},"Force":true} -> allow`,
		},
		`when: "!args.?o[?'force'].orValue(false)"`: {
			`{"o":{"FORCE":true}} -> invalid`, `{"O":{"force":true}} -> invalid`,
		},
		`when: "args.all(k, k != 'force')"`:                               {`{"Force":true} -> invalid`},
		`when: "args.l.all(f, !has(f.force))"`:                            {`{"l":[{},{"Force":true}]} -> invalid`},
		`when: "args.l.filter(f, true).all(f, !has(f.force))"`:            {`{"l":[{"Force":true}]} -> invalid`},
		`when: "args.m.all(k, v, !has(v.force))"`:                         {`{"m":{"a":{"Force":true}}} -> invalid`},
		`when: "!has((size(args) > 5 ? args.a : args.b).force)"`:          {`{"b":{"Force":true}} -> invalid`},
		`arguments: {o: {schema: {properties: {force: {const: false}}}}}`: {`{"o":{"Force":true}} -> invalid`},
		`arguments: {o: {schema: {not: {required: [force]}}}}`:            {`{"o":{"Force":true}} -> invalid`},
	})
}

func formatSchemaManifests(schemas ...string) string {
	var tools strings.Builder
	for i, schema := range schemas {
		fmt.Fprintf(&tools, "  - {name: t%d, action: read, inputSchema: %s}\n", i, schema)
	}
	return "server s:\n  protocol: Local\n  tools:\n" + tools.String() +
		"role r: {serviceAccounts: [bot], permissions: [p]}\n"
}

func TestInputSchemas(t *testing.T) {
	p := compileWithoutValidation(t, formatSchemaManifests(
		`{$schema: "http://json-schema.org/draft-07/schema#", `+
			`properties: {l: {items: [{type: string}], additionalItems: false}}}`,
		`{properties: {l: {prefixItems: [{type: string}], items: false}}}`,
		`{$schema: "https://example.com/dialect", properties: {}}`,
		`{properties: {a: {$ref: "file:///etc/hostname"}}}`,
		`{type: customer}`,
		`{$ref: "#/$defs/tree", `+
			`$defs: {tree: {properties: {name: {type: string}, kids: {items: {$ref: "#/$defs/tree"}}}}}}`,
		`{properties: {a: {pattern: '^(?!\.)\S+$'}}, patternProperties: {"^x-": {}}}`,
		`{properties: {id: {}, ID: {}}, additionalProperties: {type: string}}`,
	)+`permission p: {server: s, rules: [{tools: ["*"], actions: [read]}]}`)
	assertDecisions(t, p, nil, []decisionCase{
		{"t0", `{"l":["a"]}`, allow}, {"t0", `{"l":["a","b"]}`, invalid},
		{"t1", `{"l":["a"]}`, allow}, {"t1", `{"l":["a","b"]}`, invalid},
		{"t2", `{}`, toolNotAllowed}, {"t3", `{}`, toolNotAllowed}, {"t4", `{}`, toolNotAllowed},
		{"t5", `{"kids":[{"kids":[{"name":"a"}]}]}`, allow}, {"t5", `{"kids":[{"kids":[{"NAME":7}]}]}`, invalid},
		{"t5", `{"age":1}`, invalid},
		{"t6", `{"a":"b","x-y":1}`, allow}, {"t6", `{"a":".b"}`, invalid}, {"t6", `{"y":1}`, invalid},
		{"t7", `{"id":1,"ID":2,"more":"x"}`, allow}, {"t7", `{"Id":"x"}`, invalid}, {"t7", `{"more":1}`, invalid},
	}...)
}

func TestBacktrackingTimeoutAppliesToWholeCall(t *testing.T) {
	// It matches, but only after a number of steps that doubles with each letter.
	const slow = `'^(?=a)(?:(a+)+b|a+\d*)$'`
	items := []string{}
	keys := map[string]int{}
	for i := range 20000 {
		items = append(items, fmt.Sprint(strings.Repeat("a", 16), i))
		keys[items[i]] = i
	}
	list, _ := json.Marshal(map[string]any{"l": items})
	object, _ := json.Marshal(keys)
	p := compilePolicy(t, formatSchemaManifests(`{properties: {l: {items: {pattern: `+slow+`}}}}`,
		`{patternProperties: {`+slow+`: {}}}`)+
		`permission p: {server: s, rules: [{tools: ["*"], actions: [read]}]}`)
	assertDecisions(t, p, nil, decisionCase{"t0", string(list), invalid}, decisionCase{"t1", string(object), invalid},
		decisionCase{"t0", `{"l":["a1"]}`, allow}, decisionCase{"t1", `{"a1":1}`, allow})
	p = compilePolicy(t, formatRuleManifests(`arguments: {"l[*]": {schema: {pattern: `+slow+`}}}`))
	assertDecisions(t, p, newCaller(t, staffClaims), decisionCase{"t", string(list), resourceNotAllowed},
		decisionCase{"t", `{"l":["a1"]}`, allow})
}

func TestRuleCoversOnlyToolsThatDeclareItsArguments(t *testing.T) {
	schemas := formatSchemaManifests(`{properties: {site: {}}}`, `{properties: {q: {}}}`,
		`{properties: {q: {}}, additionalProperties: true}`)
	required := compilePolicy(t, schemas+`permission p: {server: s, rules: [
  {tools: ["*"], actions: [read], arguments: {site: {bind: "'a'"}}}]}`)
	assertDecisions(t, required, nil, decisionCase{"t0", `{}`, `{"site":"a"}`},
		decisionCase{"t1", `{}`, toolNotAllowed}, decisionCase{"t2", `{}`, toolNotAllowed})
	optional := compilePolicy(t, schemas+`permission p: {server: s, rules: [
  {tools: ["*"], actions: [read], arguments: {site: {bind: "'a'", optional: true}}}]}`)
	assertDecisions(t, optional, nil, decisionCase{"t0", `{}`, `{"site":"a"}`}, decisionCase{"t1", `{}`, `{}`},
		decisionCase{"t2", `{}`, `{}`}, decisionCase{"t2", `{"site":"b"}`, resourceNotAllowed})
}

func TestConditionDeclaresArgumentsOfToolWithoutSchema(t *testing.T) {
	p := compilePolicy(t, `
server s: {protocol: Local, tools: [{name: refund}]}
permission p: {server: s, rules: [{tools: [refund], actions: [write], when: "args.cents <= 500"}]}
role r: {serviceAccounts: [bot], permissions: [p]}`)
	assertDecisions(t, p, nil, decisionCase{"refund", `{"cents":200}`, allow},
		decisionCase{"refund", `{"cents":200,"to":"x"}`, invalid})
	offers := p.NewView(nil, "s").ListTools()
	if len(offers) != 1 {
		t.Fatalf("expected 1 offer, got %+v", offers)
	}
	testutil.AssertEqual(t, "schema", `{"properties":{"cents":{}},"type":"object"}`, string(offers[0].Schema))
}
