package httpapi

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxFilteredBytes bounds a response that is redacted or inspected, and so buffered. Others have no limit.
const maxFilteredBytes = 32 << 20

// filterResponse redacts and inspects a response, and returns the headers and the body that the agent may receive.
func filterResponse(
	r *http.Request, call *enforcer.Call, response *http.Response, outcome string, rewriter linkRewriter,
) (http.Header, []byte, *enforcer.Denial) {
	body, err := memory.ReadMessage(r.Context(), response.Body, -1, maxFilteredBytes, memory.FilterCost)
	if errors.Is(err, memory.ErrTooLarge) {
		err = fmt.Errorf("the response must be redacted or inspected, and is larger than %d MiB", maxFilteredBytes>>20)
	} else if err == nil && !utf8.Valid(body) {
		err = errors.New("the response must be redacted or inspected, and is not UTF-8 text")
	}
	if err != nil {
		return nil, nil, call.Fail(err)
	}
	filterHeader(response.Header, call)
	header := http.Header{}
	copyResponseHeader(header, response, rewriter)
	result := enforcer.Result{Outcome: outcome, Body: body, Header: header, Parsed: strictjson.Raw(body).IsValid()}
	if !result.Parsed {
		result.MapContent = mapTextBody
	}
	filtered, denial := call.Finish(r.Context(), result)
	// An ETag is often a hash of the unredacted body, which would confirm a guess at a masked value.
	// The response to HEAD has that ETag without the body.
	if call.IsRedacted() && (rewriter.sent.Method == http.MethodHead || !bytes.Equal(filtered, body)) {
		header.Del("Etag")
	}
	return header, filtered, denial
}

// mapTextBody returns an error rather than a notice, which a client would parse as a body of the declared type.
func mapTextBody(body []byte, edit enforcer.ContentFunc) ([]byte, error) {
	if !redact.IsText(body) {
		return nil, errors.New("the response body is not text")
	}
	edited, err := edit(strictjson.Quote(string(body)))
	text, isText := strictjson.Unquote(edited)
	if err != nil || !isText || text == redact.Withheld || text == redact.FileWithheld {
		return nil, errors.New("the response body cannot be redacted")
	}
	return []byte(text), nil
}

// filterHeader drops each header that contains a redacted value, since a masked link or date would be misleading.
// It also drops the body's digests, which would no longer match, and would confirm a guess at a masked value.
func filterHeader(header http.Header, call *enforcer.Call) {
	maps.DeleteFunc(header, func(name string, values []string) bool {
		line := strings.Join(values, ", ")
		switch name {
		case "Content-Type":
			return false
		case "Content-Digest", "Repr-Digest", "Digest", "Content-Md5":
			return true
		case "Location", "Link": // These are not the fields that share their names.
		default:
			line = name + ": " + line
		}
		inPath, _ := url.PathUnescape(line)
		inQuery, _ := url.QueryUnescape(line)
		return slices.ContainsFunc(slices.Compact([]string{line, inPath, inQuery}), call.HasRedactableText)
	})
}
