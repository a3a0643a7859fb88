package provider

import (
	"fmt"
	"strings"
	"sync"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// FieldSet returns the top-level request fields that a route forwards. It is built on first use.
//
// A field is either checked by the route, or harmless: it cannot select a generating model, enable a provider-run
// tool, carry a tool result or deliver a call unchecked.
type FieldSet func() map[string]bool

// NewFieldSet returns the union of lists, each of which has names separated by white space.
func NewFieldSet(lists ...string) FieldSet {
	return sync.OnceValue(func() map[string]bool {
		fields := map[string]bool{}
		for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
			fields[name] = true
		}
		return fields
	})
}

const (
	// ModelFields are the fields that ListModelFields reads.
	ModelFields = `model models fallbacks`
	// RouterFields are OpenRouter's harmless options for choosing a host of the requested model, and for accounting.
	RouterFields = `provider route session_id transforms usage user`
)

// getFallbackFields returns the members of an entry of fallbacks. An entry overrides the request, unfiltered.
var getFallbackFields = NewFieldSet(`max_tokens model output_config speed temperature thinking top_p`)

// ListModelFields is Route.ListModels for a body with ModelFields.
func ListModelFields(body *jsontree.Node) ([]string, error) {
	models := []string{body.GetString("model")}
	for _, field := range []string{"models", "fallbacks"} {
		value := body.GetTyped(field, "an array or a string", '[', '"')
		entries := value.Items()
		if value.HasKind('"') {
			// With "default" the provider selects the model, so only a grant of all models matches.
			entries = jsontree.List(value)
		}
		for _, entry := range entries {
			for _, member := range entry.Members() {
				if name := member.Name(); !member.HasKind('n') && !getFallbackFields()[name] {
					return nil, NewUnsupportedDenial(fmt.Sprintf("A fallback with the field %q", TruncateName(name)))
				}
			}
			if entry.HasKind('{') {
				models = append(models, entry.GetString("model"))
			} else {
				models = append(models, entry.Text())
			}
		}
	}
	return models, nil
}
