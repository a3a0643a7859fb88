package mcp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The transport's headers, formatted as keys of an http.Header.
const (
	HeaderSession     = "Mcp-Session-Id"
	HeaderVersion     = "Mcp-Protocol-Version"
	HeaderMethod      = "Mcp-Method"
	HeaderName        = "Mcp-Name"
	HeaderParamPrefix = "Mcp-Param-"
	HeaderLastEvent   = "Last-Event-Id"
)

// Accept is the Accept header of every POST.
const Accept = "application/json, text/event-stream"

// The newest revision of each era. The modern era has no handshake, sessions or requests from the server.
const (
	LegacyVersion = "2025-11-25"
	ModernVersion = "2026-07-28"
)

// LegacyVersions are the revisions of the legacy era that have Streamable HTTP.
var LegacyVersions = []string{"2025-03-26", "2025-06-18", LegacyVersion}

// Keys of _meta in the modern era.
const (
	MetaVersion      = "io.modelcontextprotocol/protocolVersion"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaClient       = "io.modelcontextprotocol/clientInfo"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
)

// IsModern reports whether a request's headers name a revision of the modern era. Revisions are
// dates, which sort as text.
func IsModern(header http.Header) bool { return header.Get(HeaderVersion) >= ModernVersion }

// Subject returns what a request names: a tool, a prompt, a resource's URI or a task.
// ok is false for a method that names nothing.
func (m *Message) Subject() (subject string, ok bool) {
	switch m.Method {
	case "tools/call", "prompts/get":
		return m.Members.GetString("name"), true
	case "resources/read", "resources/subscribe", "resources/unsubscribe":
		return m.Members.GetString("uri"), true
	case "tasks/get", "tasks/update", "tasks/cancel", "tasks/result":
		return m.Members.GetString("taskId"), true
	}
	return "", false
}

// IsLegacyOnly reports whether a request that has a Subject is one that the modern era dropped.
func (m *Message) IsLegacyOnly() bool {
	return m.Method == "resources/subscribe" || m.Method == "resources/unsubscribe" || m.Method == "tasks/result"
}

// CheckHeaders denies version, method and name headers that disagree with the message, in either era, and the
// lack of one that the modern era requires. The error is a CodeHeaderMismatch.
func CheckHeaders(header http.Header, m *Message) error {
	version := header.Get(HeaderVersion)
	if m.IsRequest() && hasDifferentVersion(m.Members.Get("_meta"), version) {
		return fmt.Errorf("the %s header differs from the version in the body", HeaderVersion)
	}
	required := version >= ModernVersion && m.IsRequest()
	switch sent := header[HeaderMethod]; {
	case len(sent) == 0 && required:
		return fmt.Errorf("the %s header is missing", HeaderMethod)
	case len(sent) > 1 || len(sent) == 1 && sent[0] != m.Method:
		return fmt.Errorf("the %s header differs from the method in the body", HeaderMethod)
	}
	if len(header[HeaderName]) == 0 && (!required || m.IsLegacyOnly()) {
		return nil
	}
	if subject, ok := m.Subject(); ok {
		return checkHeaderValue(header, HeaderName, subject)
	}
	return nil
}

// hasDifferentVersion reports whether meta names a protocol version other than version. Every modern call names
// one, so meta is parsed only if a byte comparison fails. The server compares the two again.
func hasDifferentVersion(meta strictjson.Raw, version string) bool {
	_, rest, found := bytes.Cut(meta, []byte(`/protocolVersion"`))
	named, _, _ := bytes.Cut(bytes.TrimLeft(rest, `: "`), []byte(`"`))
	if !found || string(named) == version {
		return false
	}
	members, _ := strictjson.ParseObject(meta)
	other := members.GetString(MetaVersion)
	return other != "" && other != version
}

// checkHeaderValue compares a header with the value that it mirrors, of a type that strictjson.Decode returns.
func checkHeaderValue(header http.Header, name string, value any) error {
	expected, mirrored := formatHeaderValue(value)
	sent := header[name]
	switch {
	case len(sent) == 0 && mirrored:
		return fmt.Errorf("the %s header is missing", name)
	case len(sent) == 0:
		return nil
	}
	actual, err := decodeHeaderValue(sent[0])
	if err != nil {
		return fmt.Errorf("the %s header is not valid Base64", name)
	}
	if _, isNumber := value.(json.Number); isNumber {
		actual, _ = formatHeaderValue(json.Number(actual))
	}
	if len(sent) > 1 || !mirrored || actual != expected {
		return fmt.Errorf("the %s header differs from the value in the body", name)
	}
	return nil
}

// formatHeaderValue formats value for a header. ok is false unless it is a string, a number or a boolean.
func formatHeaderValue(value any) (text string, ok bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case bool:
		return strconv.FormatBool(value), true
	case json.Number:
		return normalizeNumber(string(value)), true
	}
	return "", false
}

const base64Prefix, base64Suffix = "=?base64?", "?="

func decodeHeaderValue(value string) (string, error) {
	inner, prefixed := strings.CutPrefix(value, base64Prefix)
	inner, suffixed := strings.CutSuffix(inner, base64Suffix)
	if !prefixed || !suffixed {
		return value, nil
	}
	decoded, err := base64.StdEncoding.Strict().DecodeString(inner)
	return string(decoded), err
}

// EncodeHeaderValue returns text as the value of Mcp-Name or of an Mcp-Param header.
func EncodeHeaderValue(text string) string {
	unsafe := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if unsafe || text == "" || strings.TrimSpace(text) != text || strings.HasPrefix(text, base64Prefix) {
		return base64Prefix + base64.StdEncoding.EncodeToString([]byte(text)) + base64Suffix
	}
	return text
}

// ArgumentHeader is an argument that the modern era repeats in a header.
type ArgumentHeader struct {
	// Path leads to the argument through nested objects.
	Path   []string
	Header string
}

// ParseArgumentHeaders returns the arguments that a tool's input schema marks with x-mcp-header.
func ParseArgumentHeaders(schema strictjson.Raw) []ArgumentHeader {
	decoded, _ := strictjson.DecodeObject(schema)
	return appendArgumentHeaders(nil, decoded, nil)
}

func appendArgumentHeaders(headers []ArgumentHeader, schema map[string]any, path []string) []ArgumentHeader {
	if name, _ := schema["x-mcp-header"].(string); len(path) > 0 && httpguts.ValidHeaderFieldName(name) {
		headers = append(headers, ArgumentHeader{path, http.CanonicalHeaderKey(HeaderParamPrefix + name)})
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		if property, ok := property.(map[string]any); ok {
			headers = appendArgumentHeaders(headers, property, append(slices.Clip(path), name))
		}
	}
	return headers
}

func (m ArgumentHeader) lookupValue(arguments map[string]any) any {
	var value any = arguments
	for _, name := range m.Path {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// Check denies a header that is missing, malformed, or differs from the argument. The error is a
// CodeHeaderMismatch.
func (m ArgumentHeader) Check(header http.Header, arguments map[string]any) error {
	return checkHeaderValue(header, m.Header, m.lookupValue(arguments))
}

// Set makes the header agree with the argument.
func (m ArgumentHeader) Set(header http.Header, arguments map[string]any) {
	if text, ok := formatHeaderValue(m.lookupValue(arguments)); ok {
		header[m.Header] = []string{EncodeHeaderValue(text)}
	} else {
		delete(header, m.Header)
	}
}
