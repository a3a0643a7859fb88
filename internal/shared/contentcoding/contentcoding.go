// Package contentcoding decodes compressed HTTP bodies, so that masking, parsers and rules read their content.
package contentcoding

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// encodedBodyHeaders describe the encoded bytes, and would be wrong for the decoded ones.
var encodedBodyHeaders = [...]string{
	"Content-Encoding", "Content-Length", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest",
}

// DecodeRequest replaces a compressed body of request with its content. Every failure, an unsupported
// Content-Encoding included, is an error from reading the body, which the handler reports in its own protocol.
func DecodeRequest(request *http.Request) {
	coding, err := findCoding(request.Header)
	if coding == nil && err == nil {
		delete(request.Header, "Content-Encoding") // It is absent, or identity.
		return
	}
	removeEncodedBodyHeaders(request.Header)
	if request.ContentLength != 0 {
		body := newDecodedBody(request.Context(), request.Body, coding)
		body.err = err
		request.Body, request.ContentLength = body, -1
	}
}

// DecodeResponse replaces a compressed body of response with its content, and charges the memory budget of ctx for
// the decoder. If the body cannot be decoded at all, it closes the body and returns an error.
func DecodeResponse(ctx context.Context, response *http.Response) error {
	coding, err := findCoding(response.Header)
	if coding == nil && err == nil {
		return nil
	}
	removeEncodedBodyHeaders(response.Header)
	if response.ContentLength == 0 || response.Request != nil && response.Request.Method == http.MethodHead {
		return nil
	}
	if err == nil && response.StatusCode == http.StatusPartialContent {
		err = errors.New("the response is a range of a body with Content-Encoding " + coding.name +
			", which cannot be decoded in part")
	}
	if err != nil {
		_ = response.Body.Close()
		return err
	}
	response.Body, response.ContentLength = newDecodedBody(ctx, response.Body, coding), -1
	return nil
}

func removeEncodedBodyHeaders(header http.Header) {
	for _, name := range encodedBodyHeaders {
		delete(header, name)
	}
}

// findCoding returns the coding that header names, or nil if the body is not encoded.
func findCoding(header http.Header) (*coding, error) {
	var found *coding
	values := header["Content-Encoding"]
	for _, value := range values {
		for name := range strings.SplitSeq(value, ",") {
			name = strings.ToLower(strings.TrimSpace(name))
			if name == "" || name == "identity" {
				continue
			}
			if found != nil {
				return nil, fmt.Errorf("%s applies more than one compression", describeHeader(values))
			}
			if found = codings[name]; found == nil {
				return nil, fmt.Errorf("%s is none of gzip, deflate, br and zstd", describeHeader(values))
			}
		}
	}
	return found, nil
}

var printableValuePattern = regexp.MustCompile(`^[\w.+;=/, -]{1,100}$`)

// describeHeader includes values unmodified or omits them, so that a secret in them can still be masked.
func describeHeader(values []string) string {
	if joined := strings.Join(values, ", "); printableValuePattern.MatchString(joined) {
		return "the body's Content-Encoding (" + joined + ")"
	}
	return "the body's Content-Encoding"
}
