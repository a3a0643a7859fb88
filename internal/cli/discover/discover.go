package discover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The client declares every capability, because some servers list a tool only to clients that support it.
const (
	clientCapabilities = `{"sampling":{},"elicitation":{"form":{},"url":{}},"roots":{}}`
	clientInfo         = `{"name":"remit","version":"1"}`
)

const maxDocumentBytes = 64 << 20

// Endpoint is the URL of a server and its connection settings.
type Endpoint struct {
	URL string
	// Header is sent with every request.
	Header http.Header
	// Transport follows no redirect, so Header is sent only to URL.
	Transport http.RoundTripper
	// Options apply if URL is that of an OpenAPI document.
	Options openapi.Options
}

// FetchCatalog lists the tools of an MCP server, with the legacy or the modern protocol revision, or imports
// the document at endpoint.URL.
//
// It implements the protocol itself, since an SDK drops unknown fields, and a tool's digest must cover
// the definition as the sidecar will receive it.
func FetchCatalog(ctx context.Context, endpoint Endpoint) (*Catalog, error) {
	c := &discoveryClient{ctx: ctx, endpoint: endpoint, header: http.Header{}}
	defer c.endSession()
	list := c.listToolsLegacy
	handshakeErr := c.initializeSession()
	if handshakeErr != nil {
		list = c.listToolsModern
	}
	definitions, err := mcp.ListTools(list)
	if err != nil {
		if document := c.downloadDocument(); document != nil {
			return importDownloadedDocument(endpoint, document)
		}
		return nil, describeDiscoveryError(handshakeErr, err)
	}
	catalog := importMCPTools(definitions)
	catalog.Spec.URL = endpoint.URL
	return catalog, catalog.repairOrDropTools()
}

// downloadDocument returns the JSON or YAML document at the URL, or nil if there is none.
func (c *discoveryClient) downloadDocument() []byte {
	c.header = http.Header{"Accept": {"application/json, application/yaml, */*;q=0.1"}}
	response, err := c.sendHTTPRequest(http.MethodGet, nil)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	contentType := response.Header.Get("Content-Type")
	isDocument := !strings.HasPrefix(contentType, sse.ContentType) && !strings.HasPrefix(contentType, "text/html")
	if response.StatusCode != http.StatusOK || !isDocument {
		return nil
	}
	document, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDocumentBytes))
	if err != nil || len(document) == 0 {
		return nil
	}
	return document
}

func importDownloadedDocument(endpoint Endpoint, document []byte) (*Catalog, error) {
	endpoint.Options.DocumentURL = endpoint.URL
	text, _ := io.ReadAll(manifest.NewTextReader(bytes.NewReader(document)))
	catalog, err := Import(text, Options{Options: endpoint.Options})
	if err != nil {
		return nil, fmt.Errorf("the URL is not an MCP endpoint, and %w", err)
	}
	return catalog, nil
}

func describeDiscoveryError(handshakeErr, err error) error {
	var status int
	if statusErr, ok := errors.AsType[*mcp.StatusError](err); ok {
		status = statusErr.Status
	}
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w; give the server's login with --header 'Authorization: Bearer TOKEN'", err)
	case handshakeErr != nil && (status == http.StatusNotFound || status == http.StatusMethodNotAllowed):
		return fmt.Errorf("%w; give the Streamable HTTP endpoint, which often ends in /mcp "+
			"(the deprecated HTTP+SSE transport is not supported)", err)
	case handshakeErr != nil && handshakeErr.Error() != err.Error():
		return fmt.Errorf("with a handshake, %w; without one, %w", handshakeErr, err)
	}
	return err
}

type discoveryClient struct {
	ctx      context.Context
	endpoint Endpoint
	// header holds the session ID and the protocol revision.
	header       http.Header
	cookies      mcp.CookieJar
	requestCount int
}

func (c *discoveryClient) sendHTTPRequest(method string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(c.ctx, method, c.endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {mcp.Accept}}
	maps.Copy(request.Header, c.endpoint.Header)
	maps.Copy(request.Header, c.header)
	if cookies := c.cookies.FormatHeader(); cookies != "" {
		request.Header.Set("Cookie", strings.Join(append(request.Header.Values("Cookie"), cookies), "; "))
	}
	response, err := c.endpoint.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	c.cookies.StoreCookies(response, request.URL.EscapedPath())
	if response.StatusCode/100 == 3 {
		_ = response.Body.Close()
		return nil, fmt.Errorf(
			"the server redirects to %q, and the sidecar follows no redirect; give that URL if it is the right one",
			response.Header.Get("Location"),
		)
	}
	return response, nil
}

func (c *discoveryClient) callMethod(method string, params strictjson.Object) (strictjson.Object, error) {
	c.requestCount++
	message := mcp.Message{
		ID:     strictjson.Raw(strconv.Itoa(c.requestCount)),
		Method: method,
		Params: params.Encode(),
	}
	response, err := c.sendHTTPRequest(http.MethodPost, message.Encode()) //nolint:bodyclose // ReadResult closes it.
	if err != nil {
		return nil, err
	}
	if session := response.Header.Get(mcp.HeaderSession); session != "" {
		c.header.Set(mcp.HeaderSession, session)
	}
	return mcp.ReadResult(response)
}

func (c *discoveryClient) initializeSession() error {
	result, err := c.callMethod("initialize", strictjson.Object{
		{Name: "protocolVersion", Value: strictjson.Quote(mcp.LegacyVersion)},
		{Name: "capabilities", Value: strictjson.Raw(clientCapabilities)},
		{Name: "clientInfo", Value: strictjson.Raw(clientInfo)},
	})
	if err != nil {
		return err
	}
	if version := result.GetString("protocolVersion"); version != "" {
		c.header.Set(mcp.HeaderVersion, version)
	}
	notification := mcp.Message{Method: "notifications/initialized"}
	response, err := c.sendHTTPRequest(http.MethodPost, notification.Encode())
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (c *discoveryClient) listToolsLegacy(params strictjson.Object) (strictjson.Object, error) {
	return c.callMethod("tools/list", params)
}

func (c *discoveryClient) listToolsModern(params strictjson.Object) (strictjson.Object, error) {
	c.header.Set(mcp.HeaderVersion, mcp.ModernVersion)
	c.header.Set(mcp.HeaderMethod, "tools/list")
	params.Set("_meta", strictjson.Object{
		{Name: mcp.MetaVersion, Value: strictjson.Quote(mcp.ModernVersion)},
		{Name: mcp.MetaCapabilities, Value: strictjson.Raw(clientCapabilities)},
		{Name: mcp.MetaClient, Value: strictjson.Raw(clientInfo)},
	}.Encode())
	return c.callMethod("tools/list", params)
}

func (c *discoveryClient) endSession() {
	if c.header.Get(mcp.HeaderSession) == "" {
		return
	}
	if response, err := c.sendHTTPRequest(http.MethodDelete, nil); err == nil {
		_ = response.Body.Close()
	}
}
