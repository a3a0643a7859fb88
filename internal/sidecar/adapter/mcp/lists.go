package mcp

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// listType is one of the protocol's lists.
type listType struct {
	method string
	// member holds the list in a result, and key names each item.
	member, key string
	kind        policy.Kind
}

var listTypes = []listType{
	{"tools/list", "tools", "name", policy.KindTool},
	{"prompts/list", "prompts", "name", policy.KindPrompt},
	{"resources/list", "resources", "uri", policy.KindResource},
	{"resources/templates/list", "resourceTemplates", "uriTemplate", policy.KindResource},
	{method: "tasks/list", member: "tasks", key: "taskId"},
}

// authorizeList grants a request for a list. A caller that is granted none of it gets an empty one, which
// is also how a connected client detects the revocation of its permissions.
func (a *authorizer) authorizeList(ctx context.Context) (*grant, *response) {
	l := listTypes[slices.IndexFunc(listTypes, func(l listType) bool { return l.method == a.request.Method })]
	view := a.access.getView()
	forward := view == nil
	switch {
	case forward:
	case a.access.isAwaitingUser():
		forward = l.kind == policy.KindTool
	case view.Permission() == "":
		reason, _ := view.GetDenial()
		forward = reason != policy.ToolNotAllowed // and so denied, with the reason
	default:
		forward = l.kind == policy.KindTool || view.GrantsKind(l.kind)
	}
	if forward {
		return a.authorizeConnection(ctx)
	}
	return nil, a.request.buildListResponse(l.member, nil)
}

// isListOnlyResult reports whether a result is a list and nothing more.
func isListOnlyResult(m *mcp.Message) bool {
	found := false
	for _, member := range m.Members {
		switch member.Name {
		case "nextCursor", "resultType", "ttlMs", "cacheScope", "_meta":
		default:
			found = slices.ContainsFunc(listTypes, func(l listType) bool { return l.member == member.Name })
			if !found {
				return false
			}
		}
	}
	return found
}

// filterLists filters every list in a result. It detects lists by the result's shape and not by the request, so
// that a list is filtered whatever its id and delivery path.
func (f *responseFilter) filterLists(m *mcp.Message) error {
	filtered := false
	for _, l := range listTypes {
		raw := m.Members.Get(l.member)
		if raw == nil {
			continue
		}
		items, err := mcp.ParseItems(raw)
		if err != nil {
			return fmt.Errorf("%q in the server's result is not a list", l.member)
		}
		if l.member == "tools" {
			items = f.buildToolList(items, f.request.Method == l.method && f.isSinglePageList(m))
		} else {
			items = f.filterItems(items, l)
		}
		m.Members.Set(l.member, strictjson.EncodeArray(items))
		if l.member != "tasks" {
			f.request.disableCaching(&m.Members)
		}
		filtered = true
	}
	if filtered {
		m.SetMembers(m.Members)
	}
	return nil
}

func (f *responseFilter) isSinglePageList(m *mcp.Message) bool {
	return strictjson.IsAbsent(f.request.Members.Get("cursor")) && strictjson.IsAbsent(m.Members.Get("nextCursor"))
}

// getItemName returns the member key of item, or "" if item also has a case variant of key.
func getItemName(item strictjson.Object, key string) string {
	if item.RejectCaseVariants(key) != nil {
		return ""
	}
	return item.GetString(key)
}

func (f *responseFilter) filterItems(items []strictjson.Raw, l listType) []strictjson.Raw {
	var kept []strictjson.Raw
	for _, item := range items {
		switch name := getItemName(parseObject(item), l.key); {
		case name == "":
			item = nil
		case l.key == "taskId":
			item = f.filterTaskItem(name, item)
		case l.key == "uriTemplate" && !f.access.isAllowed(l.kind, buildSampleURI(name)),
			l.key != "uriTemplate" && !f.access.isAllowed(l.kind, name):
			item = nil
		}
		if item != nil {
			kept = append(kept, item)
		}
	}
	return kept
}

var (
	optionalExpression = regexp.MustCompile(`\{[?&#;][^{}]*\}`)
	// multiSegmentExpression can expand to several segments of a path.
	multiSegmentExpression = regexp.MustCompile(`\{(?:\+[^{}]*|(/)[^{}]*[*,][^{}]*)\}`)
	templateExpression     = regexp.MustCompile(`\{([/.]?)[^{}]*\}`)
)

// buildSampleURI expands an RFC 6570 template with a value that equals no literal of a pattern, so that a template
// counts as granted only if every URI that it expands to is granted.
func buildSampleURI(template string) string {
	uri := optionalExpression.ReplaceAllString(template, "")
	uri = multiSegmentExpression.ReplaceAllString(uri, "${1}any-value/any-value")
	return templateExpression.ReplaceAllString(uri, "${1}any-value")
}

// filterContents removes resources that are not granted from a resources/read result, such as a directory's.
func (f *responseFilter) filterContents(m *mcp.Message) error {
	raw := m.Members.Get("contents")
	if raw == nil {
		return nil
	}
	items, err := mcp.ParseItems(raw)
	if err != nil {
		return fmt.Errorf(`"contents" in the server's result is not a list: %w`, err)
	}
	items = slices.DeleteFunc(items, func(item strictjson.Raw) bool {
		uri := getItemName(parseObject(item), "uri")
		return uri == "" || uri != f.grant.round.original.Name && !f.access.isAllowed(policy.KindResource, uri)
	})
	m.Members.Set("contents", strictjson.EncodeArray(items))
	if m.Members.Get("cacheScope") != nil {
		m.Members.Set("cacheScope", strictjson.Raw(`"private"`))
	}
	m.SetMembers(m.Members)
	return nil
}

// buildToolList returns the definitions in items that the caller is offered, in the form that the model receives.
// isComplete is true if items has all the tools that the server lists to this credential.
func (f *responseFilter) buildToolList(items []strictjson.Raw, isComplete bool) []strictjson.Raw {
	view := f.access.getListingView()
	if view == nil {
		return nil
	}
	tools, lister := parseDefinitions(items), f.adapter.newToolLister(f.getTransport())
	if isComplete {
		var requiredNames []string
		for _, offer := range view.ListTools() {
			requiredNames = append(requiredNames, offer.Name)
		}
		// If another credential fails, its tools are only missing from this list.
		tools, _ = lister.addFromOtherPermissions(f.ctx, tools, requiredNames, f.grant.upstream.Permission)
	}
	_, changed := lister.cache.recordDefinitions(f.access, tools, nil)
	var offered []strictjson.Raw
	for _, tool := range tools {
		offer, ok := view.GetOffer(tool.name)
		if !ok || slices.Contains(changed, tool.name) {
			continue
		}
		// Some clients reject a whole list that has one invalid schema.
		inputSchema, _ := schema.Repair(tool.members.Get("inputSchema"))
		inputSchema, err := offer.HideArguments(inputSchema)
		if err != nil || inputSchema.Kind() != '{' {
			inputSchema = offer.Schema
		}
		tool.members.Set("inputSchema", inputSchema)
		if offer.Description != "" {
			tool.members.Set("description", strictjson.Quote(offer.Description))
		}
		if outputSchema := tool.members.Get("outputSchema"); outputSchema.Kind() != '{' ||
			view.GetRedactor(tool.name) != nil {
			// A masked value may not match outputSchema, and clients reject a result that does not.
			tool.members.Delete("outputSchema")
		} else {
			outputSchema, _ = schema.Repair(outputSchema)
			tool.members.Set("outputSchema", outputSchema)
		}
		offered = append(offered, tool.members.Encode())
	}
	return offered
}
