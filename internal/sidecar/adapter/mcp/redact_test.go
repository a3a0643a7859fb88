package mcp_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"toolremit.dev/toolremit/internal/policy/redact"
)

var ageRedactionOptions = manifestOptions{rules: `{tools: [list_notes], actions: [read], redact: {fields: [age]}}`}

func TestRedactionKeepsOtherFieldsWithSameValue(t *testing.T) {
	formatResult := func(rows string) string {
		return fmt.Sprintf(`{"content":[{"type":"text","text":%q}],"structuredContent":{"rows":%s}}`, rows, rows)
	}
	g := startFixture(t, ageRedactionOptions, func(r receivedRequest) {
		r.respond(formatResult(`[{"id":34,"age":34,"total":"34.50"}]`))
	})
	g.post(buildToolCall(1, "list_notes", "{}")).
		assertContains(formatResult(`[{"id":34,"age":"[REDACTED]","total":"34.50"}]`))
}

func TestBlobIsRedactedOrWithheld(t *testing.T) {
	formatBlob := func(mimeType, data string, encoding *base64.Encoding) string {
		return fmt.Sprintf(`{"uri":"a:b","mimeType":%q,"blob":%q}`, mimeType, encoding.EncodeToString([]byte(data)))
	}
	standard := base64.StdEncoding
	withheld := fmt.Sprintf(`{"uri":"a:b","mimeType":"text/plain","text":%q}`, redact.FileWithheld)
	image := formatBlob("image/png", "\x89PNG\x00", standard)
	for resource, expected := range map[string]string{
		formatBlob("text/yaml", "age: 34", base64.RawURLEncoding): formatBlob("text/yaml", "age: [REDACTED]", standard),
		formatBlob("text/csv", "name,age\nJos\xe9,34", standard):  withheld,
		formatBlob("text/plain", "a\x00g\x00e\x00", standard):     withheld,
		formatBlob("application/pdf", "%PDF-1.7", standard):       withheld,
		image: image,
	} {
		g := startFixture(t, ageRedactionOptions, func(r receivedRequest) {
			r.respond(`{"content":[{"type":"resource","resource":` + resource + `}]}`)
		})
		g.post(buildToolCall(1, "list_notes", "{}")).assertContains(expected)
	}
}
