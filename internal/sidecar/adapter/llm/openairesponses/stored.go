package openairesponses

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// This file covers the items that the provider stores. Among them are the model's calls as it wrote them, denied
// ones too. A call that has a result is history, and one that has none could be run unchecked.

// filterItems filters the items that a request adds to a conversation.
func filterItems(body *jsontree.Node, tools *provider.ToolFilter) (provider.Request, error) {
	items := body.GetArray("items")
	if len(items.Items()) > 0 && !tools.IsEndpointAllowed(v1alpha1.EndpointConversations) {
		denied := provider.NewEndpointDenial("A conversation with items", v1alpha1.EndpointConversations)
		return provider.Request{}, denied
	}
	// The response repeats each item, so a reference would return a stored call.
	isReference := func(item *jsontree.Node) bool {
		kind := item.GetString("type")
		isNotice := strings.HasPrefix(item.GetString("id"), noticeIDPrefix)
		return !isNotice && (kind == "item_reference" || kind == "" && item.Get("role") == nil)
	}
	if slices.ContainsFunc(items.Items(), isReference) {
		return provider.Request{}, provider.NewUnsupportedDenial("Adding an item_reference to a conversation")
	}
	filter := requestFilter{tools: tools, history: provider.History{StatusUnknown: true}}
	err := filter.filterInput(items)
	return provider.Request{Results: filter.history.Results}, err
}

// filterStoredResponse filters a compaction, or a response that is retrieved by its id.
func filterStoredResponse(body *jsontree.Node, _ func(url.Values) (*jsontree.Node, error)) error {
	items := body.GetArray("output").Items()
	calls, err := listUnansweredCalls(items, items)
	replaceCalls(calls)
	return err
}

// filterItemPage filters a page of a conversation's items. A call's result may be on another page.
func filterItemPage(page *jsontree.Node, fetch func(url.Values) (*jsontree.Node, error)) error {
	items := page.GetArray("data").Items()
	calls, err := listUnansweredCalls(items, items)
	if err != nil || len(calls) == 0 {
		return err
	}
	// The page's order is not known, so the earliest of the calls is at either end.
	for _, call := range slices.Compact(jsontree.List(calls[0], calls[len(calls)-1])) {
		later, err := fetch(url.Values{"order": {"asc"}, "limit": {"100"}, "after": {call.GetString("id")}})
		if err != nil {
			return err
		}
		if calls, err = listUnansweredCalls(calls, later.GetArray("data").Items()); err != nil || len(calls) == 0 {
			return err
		}
	}
	replaceCalls(calls)
	return nil
}

// listUnansweredCalls returns the calls for the agent among items that have no result among others.
func listUnansweredCalls(items, others []*jsontree.Node) (calls []*jsontree.Node, _ error) {
	answered := map[string]bool{}
	for _, item := range others {
		if strings.HasSuffix(item.GetString("type"), "_output") {
			answered[cmp.Or(item.GetString("call_id"), item.GetString("id"))] = true
		}
	}
	delete(answered, "")
	for _, item := range items {
		kind := item.GetString("type")
		if kind == "" || strings.HasSuffix(kind, "_output") || kind == "mcp_approval_response" {
			continue
		}
		p := &provider.Part{Value: item}
		if err := classifyItem(p, new(provider.ToolNames)); err != nil {
			return nil, err
		}
		if p.Role == provider.RoleCall && !answered[p.ID] {
			calls = append(calls, item)
		}
	}
	return calls, nil
}

func replaceCalls(calls []*jsontree.Node) {
	for _, call := range calls {
		tool := cmp.Or(call.GetString("name"), strings.TrimSuffix(call.GetString("type"), "_call"))
		denied := denial.New(policy.ToolNotAllowed, "A stored call that has no result cannot be checked.")
		notice := provider.NewDeniedCall(&provider.Part{Tool: tool}, denied).NoticeText
		call.Replace(newNotice(notice, false, true))
	}
}
