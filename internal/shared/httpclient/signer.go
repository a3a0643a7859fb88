package httpclient

import (
	"net/http"
	"strings"
)

// Signer authenticates a Request.
type Signer interface {
	// Sign adds a credential to request.Header. It is called once, when the method, URL, headers and body are
	// final, and must not read request.BodyStream.
	Sign(request *Request) error
}

// HeaderSigner sets one header, whatever the request is.
type HeaderSigner struct {
	// Name must be in canonical form.
	Name, Value string
}

// Sign implements Signer.
func (s HeaderSigner) Sign(request *Request) error {
	cookies := request.Header.Get("Cookie")
	request.Header[s.Name] = []string{s.Value}
	if s.Name == "Cookie" {
		AddCookies(request.Header, cookies)
	}
	return nil
}

// AddCookies appends cookies, a Cookie header's value, to that of header. It skips each name that header has.
func AddCookies(header http.Header, cookies string) {
	existing := header.Get("Cookie")
	combined := []string{existing}
	for cookie := range strings.SplitSeq(cookies, ";") {
		cookie = strings.TrimSpace(cookie)
		name, _, _ := strings.Cut(cookie, "=")
		if cookie != "" && !strings.Contains(";"+strings.ReplaceAll(existing, " ", ""), ";"+name+"=") {
			combined = append(combined, cookie)
		}
	}
	header.Set("Cookie", strings.TrimPrefix(strings.Join(combined, "; "), "; "))
}
