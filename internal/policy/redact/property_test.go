package redact_test

import (
	"encoding/csv"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

func TestOnlySelectedFieldIsMaskedInCopiesOfStructuredContent(t *testing.T) {
	r := newRedactor(t, `{fields: [age]}`)
	random := rand.New(rand.NewPCG(3, 4))
	formats := map[string][2]string{
		"JSON":     {"", `{"id":%[1]s,"age":%[2]s,"total":"%[3]s.50","note":"order %[1]s"}` + "\n"},
		"YAML":     {"", "- id: %[1]s\n  age: %[2]s\n  total: %[3]s.50\n"},
		"Python":   {"", "{'id': %[1]s, 'age': %[2]s, 'total': '%[3]s.50'}\n"},
		"CSV":      {"id,age,total\n", "%[1]s,%[2]s,%[3]s.50\n"},
		"Markdown": {"| id | age | total |\n|--|--|--|\n", "| %[1]s | %[2]s | %[3]s.50 |\n"},
		"XML":      {"", "<id>%[1]s</id><age>%[2]s</age><total>%[3]s.50</total>\n"},
		"prose":    {"", "The lead with id %[1]s is %[2]s, and owes %[3]s.50.\n"},
	}
	for range 200 {
		base := []int{0, 30, 1000, 123456789}[random.IntN(4)]
		rows := make([][3]string, 1+random.IntN(6))
		for i := range rows {
			for j := range rows[i] {
				rows[i][j] = strconv.Itoa(base + random.IntN(4))
			}
		}
		render := func(name string, isMasked bool) string {
			var text strings.Builder
			text.WriteString(formats[name][0])
			for _, row := range rows {
				if isMasked && name == "JSON" {
					row[1] = strconv.Quote(redact.Mask)
				} else if isMasked {
					row[1] = redact.Mask
				}
				fmt.Fprintf(&text, formats[name][1], row[0], row[1], row[2])
			}
			return text.String()
		}
		toArray := func(lines string) string {
			return "[" + strings.ReplaceAll(strings.TrimSpace(lines), "\n", ",") + "]"
		}
		structured := toArray(render("JSON", false))
		expected := toArray(render("JSON", true))
		combined := r.WithSelectedValues([]byte(structured))
		if actual, err := combined.RedactJSON([]byte(structured)); err != nil || string(actual) != expected {
			t.Fatalf("RedactJSON(%s) = %s, %v; expected %s", structured, actual, err, expected)
		}
		for name := range formats {
			masked, err := combined.RedactJSON(strictjson.Quote(render(name, false)))
			if actual, _ := strictjson.Unquote(masked); err != nil || actual != render(name, true) {
				t.Fatalf("%s copy of %s:\n%s%v\nexpected:\n%s", name, structured, actual, err, render(name, true))
			}
		}
	}
}

// generateValue returns a random string, list or map. Each string has marker between syntax characters.
func generateValue(random *rand.Rand, marker string, depth int) any {
	switch kind := random.IntN(5); {
	case depth > 0 && kind == 0:
		return []any{generateValue(random, marker, depth-1), generateValue(random, marker, depth-1)}
	case depth > 0 && kind == 1:
		return map[string]any{"a": generateValue(random, marker, depth-1), "b": generateValue(random, marker, depth-1)}
	}
	fragments := []string{
		" ", "\n", "\n\n", ", ", "'", `"`, "}", "]", ")", "{", "[", "|", " # ", ": ",
		", b: ", " c=", "<", ">", `\`, "é", "- ",
	}
	var text strings.Builder
	for range 1 + random.IntN(4) {
		text.WriteString(marker)
		if random.IntN(4) > 0 {
			text.WriteString(fragments[random.IntN(len(fragments))])
		}
	}
	return text.String()
}

// formatLiteral writes value in Python's or TOML's inline syntax.
func formatLiteral(value any, quote func(string) string, keyFormat, delimiter string) string {
	var parts []string
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			parts = append(parts, formatLiteral(item, quote, keyFormat, delimiter))
		}
		return "[" + strings.Join(parts, delimiter) + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, fmt.Sprintf(keyFormat, key)+formatLiteral(value[key], quote, keyFormat, delimiter))
		}
		return "{" + strings.Join(parts, delimiter) + "}"
	}
	return quote(value.(string))
}

func quotePython(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`, "\n", `\n`).Replace(text) + "'"
}

func formatCell(value any) string {
	if text, isString := value.(string); isString {
		return text
	}
	encoded, _ := json.Marshal(value, json.Deterministic(true))
	return string(encoded)
}

// recordFormats each write a record whose members id and zone are public, and whose member ssn is not.
var recordFormats = map[string]func(record map[string]any) string{
	"YAML": func(record map[string]any) string {
		encoded, _ := yaml.Marshal(map[string]any{"leads": []any{record, record}})
		return string(encoded)
	},
	"Python": func(record map[string]any) string {
		return formatLiteral(record, quotePython, "'%s': ", ", ")
	},
	"Python, wrapped": func(record map[string]any) string {
		return formatLiteral(record, quotePython, "'%s': ", ",\n")
	},
	"TOML": func(record map[string]any) string {
		value := formatLiteral(record["ssn"], strconv.Quote, "%s = ", ",\n")
		return fmt.Sprintf("id = %q\nssn = %s\nzone = %q\n", record["id"], value, record["zone"])
	},
	"logfmt": func(record map[string]any) string {
		return fmt.Sprintf("id=%s ssn=%q zone=%s", record["id"], formatCell(record["ssn"]), record["zone"])
	},
	"XML": func(record map[string]any) string {
		value := strings.ReplaceAll(formatCell(record["ssn"]), "<", "&lt;")
		return fmt.Sprintf("<lead><id>%s</id><ssn>%s</ssn><zone>%s</zone></lead>", record["id"], value, record["zone"])
	},
	"CSV": func(record map[string]any) string {
		var text strings.Builder
		row := []string{formatCell(record["id"]), formatCell(record["ssn"]), formatCell(record["zone"])}
		_ = csv.NewWriter(&text).WriteAll([][]string{{"id", "ssn", "zone"}, row, row})
		return text.String()
	},
	"Markdown": func(record map[string]any) string {
		value := strings.NewReplacer("|", `\|`, "\n", "<br>").Replace(formatCell(record["ssn"]))
		return fmt.Sprintf("| id | ssn | zone |\n|---|---|---|\n| %s | %s | %s |\n", record["id"], value,
			record["zone"])
	},
}

// ambiguousScalarPattern matches a YAML scalar that Python's syntax reads as unclosed, such as Name{ or
// 'a\'. More than that value may be masked.
var ambiguousScalarPattern = regexp.MustCompile(`(?m) ssn: ((SECRET)+[{\[]|'.*\\')`)

func TestRedactMasksWholeValueInRandomDocuments(t *testing.T) {
	r := newRedactor(t, `{fields: [ssn]}`)
	for name, format := range recordFormats {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(5, 6))
			for range 1000 {
				text := format(map[string]any{
					"id": "PUBLIC", "ssn": generateValue(random, "SECRET", 3), "zone": "PUBLIC",
				})
				actual := r.RedactText(text)
				keepsPublic := strings.Count(actual, "PUBLIC") == strings.Count(text, "PUBLIC")
				if strings.Contains(actual, "SECRET") || !keepsPublic && !ambiguousScalarPattern.MatchString(text) {
					t.Fatalf("expected each PUBLIC and no SECRET, but\n%s\nbecame\n%s", text, actual)
				}
				truncated := text[:random.IntN(len(text))]
				if actual := r.RedactText(truncated); strings.Contains(actual, "SECRET") {
					t.Fatalf("expected no SECRET, but the truncated\n%s\nbecame\n%s", truncated, actual)
				}
			}
		})
	}
}

func TestRedactMasksDocumentAfterRandomSyntax(t *testing.T) {
	r := newRedactor(t, `{fields: [ssn]}`)
	random := rand.New(rand.NewPCG(7, 8))
	fragments := strings.Split("ssn~ssn~ssn~ssn: ~\"ssn\":~<ssn>~</ssn>~1~a~ ~  ~\n~\n~\r\n~\r~\t~"+
		",~;~|~:~=~'~\"~{~}~[~]~(~)~"+
		"<~>~/~\\~#~## ~- ~--~**~&~*~```~│~name=", "~")
	for range 15000 {
		var prefix strings.Builder
		for range random.IntN(14) {
			prefix.WriteString(fragments[random.IntN(len(fragments))])
		}
		r.WithSelectedValues([]byte(`{"ssn":1}`)).RedactText(prefix.String())
		text := prefix.String() + "\n" + `{"ssn":"SECRET"}`
		if actual := r.RedactText(text); strings.Contains(actual, "SECRET") {
			t.Fatalf("RedactText(%q) = %q, expected no SECRET", text, actual)
		}
	}
}

func TestProseThatExceedsSearchLimitIsWithheld(t *testing.T) {
	prose := strings.Repeat("a ", 5000)
	r := newRedactor(t, `{fields: [age]}`).WithSelectedValues([]byte(`{"age":"` + prose + `b"}`))
	if actual := r.RedactText(prose); actual != redact.Withheld {
		t.Errorf("got %.80s, expected the text to be withheld", actual)
	}
}

// BenchmarkRedactScaling shows linear time: the throughput of each input is about the same at both sizes.
func BenchmarkRedactScaling(b *testing.B) {
	r := newRedactor(b, `{fields: [age]}`)
	for name, format := range map[string]string{
		"copy": `{"id":%[1]d,"age":%[1]d,"total":"34.50"},`, "prose": "Lead %[1]d is %[1]d years old. ",
		"python": "{'id': %[1]d, 'age': %[1]d}, ", "mentions": "the age of %d, ", "xml": "<age>%d</age>",
		"rows": "| age | %d |\n", "quoted": "x age='%d' y=1 ", "empty": "age:\nid: %d\n", "comments": "# age: %d\n",
	} {
		for _, rowCount := range []int{3000, 30000} {
			var structured, text []byte
			for i := range rowCount {
				structured = fmt.Appendf(structured, `{"id":%[1]d,"age":%[1]d},`, i%1000)
				text = fmt.Appendf(text, format, i%1000)
			}
			content := fmt.Appendf(nil, "[%s%s]", structured, strictjson.Quote(string(text)))
			b.Run(fmt.Sprintf("%s/%d", name, rowCount), func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					r.WithSelectedValues(content).RedactText(string(text))
				}
			})
		}
	}
}
