package openapi

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
)

// serverMapping decides where the requests of each operation are sent.
type serverMapping struct {
	// base resolves relative URLs.
	base *url.URL
	// documentURL is the document's own server, and target is the ToolServer's url. Each is absolute or empty.
	documentURL, target string
}

// getServerURL returns the URL of the document's first server as it is written.
func (d *Document) getServerURL() string {
	if urls := listServerURLs(d.root["servers"]); !d.isSwagger && len(urls) > 0 {
		return urls[0]
	}
	return buildSwaggerURL(d.root)
}

func newServerMapping(documentURL string, options Options) *serverMapping {
	m := &serverMapping{base: new(url.URL)}
	if base, err := url.Parse(cmp.Or(options.DocumentURL, options.ServerURL)); err == nil {
		m.base = base
	}
	m.documentURL = m.resolveURL(documentURL)
	m.target = cmp.Or(strings.TrimSuffix(options.ServerURL, "/"), m.documentURL)
	return m
}

// resolveURL returns "" for a URL that is invalid or has no host.
func (m *serverMapping) resolveURL(text string) string {
	resolved, err := m.base.Parse(cmp.Or(text, "/"))
	if err != nil || resolved.Host == "" || resolved.Scheme != "http" && resolved.Scheme != "https" {
		return ""
	}
	return strings.TrimSuffix(resolved.String(), "/")
}

// findOperationURL returns the http.url of an operation's tool, which is empty if it uses the ToolServer's url.
func (m *serverMapping) findOperationURL(o *Operation) string {
	urls := listServerURLs(o.definition["servers"])
	if len(urls) == 0 {
		urls = listServerURLs(o.pathItem["servers"])
	}
	if len(urls) == 0 || slices.ContainsFunc(urls, func(text string) bool {
		resolved := m.resolveURL(text)
		return resolved != "" && (resolved == m.documentURL || resolved == m.target)
	}) {
		return ""
	}
	operationURL := m.resolveURL(urls[0])
	if operationURL == "" {
		o.addNote("the operation's server %.200q is not an absolute URL, so spec.url is used; set http.url", urls[0])
		return ""
	}
	if m.target == m.documentURL {
		return operationURL
	}
	// The ToolServer is another installation of the API, whose requests must not reach the document's hosts.
	operationOrigin, operationPath := splitOrigin(operationURL)
	documentOrigin, documentPath := splitOrigin(m.documentURL)
	if operationOrigin != documentOrigin {
		o.addNote("the operation's server %.200q is replaced, as the document's is; set http.url to use another host",
			urls[0])
	}
	if suffix, ok := strings.CutPrefix(operationPath+"/", documentPath+"/"); ok {
		if suffix == "" {
			return ""
		}
		return m.target + "/" + strings.TrimSuffix(suffix, "/")
	}
	targetOrigin, _ := splitOrigin(m.target)
	return targetOrigin + operationPath
}

func splitOrigin(text string) (origin, path string) {
	parsed, err := url.Parse(text)
	if err != nil {
		return "", ""
	}
	return parsed.Scheme + "://" + parsed.Host, parsed.EscapedPath()
}
