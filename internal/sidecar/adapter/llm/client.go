package llm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// client sends the provider the requests that one request of the agent causes.
type client struct {
	method, path, query string
	header              http.Header
	upstream            *enforcer.Upstream
}

func newClient(r *http.Request, target provider.Target, server *policy.Server) (*client, error) {
	query, err := filterQuery(r, server)
	return &client{method: r.Method, path: target.UpstreamPath, query: query, header: buildRequestHeader(r.Header)}, err
}

// connectUpstream selects the permission, and so the credential, that grants request.
func (c *client) connectUpstream(ctx context.Context, access *access, request *request) error {
	connector, server := access.enforcer.Connector, access.server.Name
	var model *string
	if len(request.models) > 0 {
		model = &request.models[0]
	}
	var denied *denial.Denial
	switch {
	case request.route.Endpoint != "":
		c.upstream, denied = connector.ConnectEndpoint(ctx, access.caller, server, request.route.Endpoint, model)
	case model != nil:
		c.upstream, denied = connector.ConnectModel(ctx, access.caller, server, *model)
	default:
		c.upstream, denied = connector.Connect(ctx, access.caller, server)
	}
	if denied != nil {
		return newDenialError(denied)
	}
	return nil
}

func (c *client) newRequest(body []byte) enforcer.UpstreamRequest {
	return enforcer.UpstreamRequest{Method: c.method, Path: c.path, Query: c.query, Header: c.header, Body: body}
}

// sendRequest returns an error for any status but 2xx.
func (c *client) sendRequest(ctx context.Context, request enforcer.UpstreamRequest) (*http.Response, error) {
	response, err := c.upstream.Send(ctx, request)
	if err != nil {
		return nil, c.convertUpstreamError(err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusBadRequest {
		return nil, newUncheckableError(fmt.Errorf("the response has status %d, and redirects are not followed",
			response.StatusCode))
	}
	data, err := c.readBody(ctx, response)
	if err != nil {
		return nil, err
	}
	return nil, &provider.Error{
		Status: response.StatusCode, Message: response.Status, Header: response.Header, Body: data,
	}
}

func (c *client) readBody(ctx context.Context, response *http.Response) ([]byte, error) {
	data, err := memory.ReadResponse(ctx, response, provider.MaxBodyBytes, memory.TreeCost)
	if err != nil {
		return nil, c.convertUpstreamError(err)
	}
	return data, nil
}

// convertUpstreamError converts an error in connecting to the provider or in reading its response.
func (c *client) convertUpstreamError(err error) error {
	if errors.Is(err, memory.ErrTooLarge) {
		return errTooLarge
	}
	return newDenialError(c.upstream.DescribeFailure(err))
}

// filterQuery returns the query to forward. It omits the agent's own key, and whatever the server's url sets. With a
// body, it denies a parameter that could override a checked field.
func filterQuery(r *http.Request, server *policy.Server) (string, error) {
	if r.URL.RawQuery == "" {
		return "", nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return "", newMalformedDenial(fmt.Errorf("the query is invalid: %w", err))
	}
	fixed := server.URL.Query()
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case fixed.Has(name) || slices.Contains(credentialParameters, strings.ToLower(name)):
			delete(query, name)
		case r.Method == http.MethodPost && !slices.Contains(harmlessParameters, name) &&
			!slices.Contains(server.Spec.AllowedFields, name):
			return "", newFieldDenial(name, server)
		}
	}
	return query.Encode(), nil
}

var (
	credentialParameters = []string{"key", "api_key", "api-key", "subscription-key", "access_token"}
	harmlessParameters   = []string{"beta", "api-version", "include", "include[]"}
)

// buildRequestHeader omits the agent's API key, and the headers that select the account for the sidecar's key.
func buildRequestHeader(from http.Header) http.Header {
	header := make(http.Header, 8)
	for _, name := range []string{"Accept", "Anthropic-Beta", "Anthropic-Version", "Openai-Beta", "User-Agent"} {
		if values := from[name]; values != nil {
			header[name] = values
		}
	}
	header.Set("Content-Type", "application/json")
	return header
}

func copyResponseHeader(to, from http.Header) {
	for name, values := range from {
		switch name {
		case "Request-Id", "X-Request-Id", "Retry-After", "Retry-After-Ms", "X-Should-Retry":
			to[name] = values
		default:
			if strings.HasPrefix(name, "Anthropic-Ratelimit-") || strings.HasPrefix(name, "X-Ratelimit-") {
				to[name] = values
			}
		}
	}
}
