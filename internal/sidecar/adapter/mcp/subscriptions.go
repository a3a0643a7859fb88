package mcp

import (
	"context"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxSubscriptions bounds the resources of one subscriptions/listen request.
const maxSubscriptions = 1024

// topic is a list whose changes a client can be notified of.
type topic struct {
	kind policy.Kind
	// name is that of the server's capability, and filter that of the modern era's subscription.
	name, filter string
}

var topics = []topic{
	{policy.KindTool, "tools", "toolsListChanged"},
	{policy.KindPrompt, "prompts", "promptsListChanged"},
	{policy.KindResource, "resources", "resourcesListChanged"},
}

// advertiseListChanges sets listChanged in a server's capabilities, because lists also change with policy.
func advertiseListChanges(m *mcp.Message) {
	capabilities := parseObject(m.Members.Get("capabilities"))
	for _, t := range topics {
		if raw := capabilities.Get(t.name); raw.Kind() == '{' {
			capability := parseObject(raw)
			capability.Set("listChanged", jsonTrue)
			capabilities.Set(t.name, capability.Encode())
		}
	}
	if capabilities != nil {
		m.Members.Set("capabilities", capabilities.Encode())
		m.SetMembers(m.Members)
	}
}

// newNotification returns a notification without content. subscription, if not nil, is its subscription id.
func newNotification(method string, subscription strictjson.Raw) mcp.Message {
	m := mcp.Message{Method: method}
	if subscription != nil {
		meta := strictjson.Object{{Name: mcp.MetaSubscription, Value: subscription}}
		m.SetMembers(strictjson.Object{{Name: "_meta", Value: meta.Encode()}})
	}
	return m
}

// subscription is the state of a subscriptions/listen request.
type subscription struct {
	topics []topic
	watch  *streamWatch
	// acknowledged is true once the acknowledgement has been filtered.
	acknowledged bool
	// localOnly is true if the server accepted no subscription, so that the client's stream outlives the
	// server's.
	localOnly bool
}

// authorizeSubscription grants the modern era's subscription, without the resources and tasks that the caller may
// not have. The acknowledgement lists the remaining ones.
func (a *authorizer) authorizeSubscription(ctx context.Context) (*grant, *response) {
	s := new(subscription)
	requested := parseObject(a.request.Members.Get("notifications"))
	var filter strictjson.Object
	for _, t := range topics {
		if isTrue(requested.Get(t.filter)) {
			filter.Set(t.filter, jsonTrue)
			s.topics = append(s.topics, t)
		}
	}
	for name, isAllowed := range map[string]func(string) bool{
		"resourceSubscriptions": func(uri string) bool {
			return a.access.authorizeOperation(ctx, policy.KindResource, uri, strictjson.Raw("{}")) == nil
		},
		"taskIds": func(id string) bool { return a.adapter.lookupTask(a.access, id) != nil },
	} {
		items, err := mcp.ParseItems(requested.Get(name))
		if err != nil || len(items) > maxSubscriptions {
			message := fmt.Sprintf("%q must be a list of at most %d strings.", name, maxSubscriptions)
			return nil, a.access.denyRequest(a.request, policy.InvalidArguments, message)
		}
		items = slices.DeleteFunc(items, func(item strictjson.Raw) bool {
			text, ok := strictjson.Unquote(item)
			return !ok || !isAllowed(text)
		})
		if len(items) > 0 {
			filter.Set(name, strictjson.EncodeArray(items))
		}
	}
	if requested != nil {
		a.request.Members.Set("notifications", filter.Encode())
		a.request.SetMembers(a.request.Members)
	}
	if a.access.isAwaitingUser() {
		return &grant{subscription: s}, nil // The stream is local, since the server's messages are meant for users.
	}
	granted, denied := a.authorizeNonCall(ctx, "")
	if granted != nil {
		granted.subscription = s
	}
	return granted, denied
}

// extendAcknowledgement adds the lists that the client asked about to those that the server accepted in m.
func (s *subscription) extendAcknowledgement(m *mcp.Message) {
	accepted := parseObject(m.Members.Get("notifications"))
	serverListens := slices.ContainsFunc(accepted, func(m strictjson.Member) bool {
		return isTrue(m.Value) || m.Value.Kind() == '['
	})
	s.acknowledged, s.localOnly = true, !serverListens && len(s.topics) > 0
	for _, t := range s.topics {
		accepted.Set(t.filter, jsonTrue)
	}
	m.Members.Set("notifications", accepted.Encode())
	m.SetMembers(m.Members)
}

// startNotifications is called after events have been queued, because the acknowledgement must be the first
// message. s may be nil.
func (s *subscription) startNotifications() {
	if s != nil && s.acknowledged {
		s.watch.enableNotifications()
	}
}
