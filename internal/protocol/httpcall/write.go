package httpcall

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Request is the request to send upstream.
type Request struct {
	Method string
	// Path is escaped, and relative to the tool's url.
	Path, Query string
	// Header has the header parameters, and Cookies the cookie parameters as a Cookie header's value.
	Header  http.Header
	Cookies string
	// ContentType is "" when there is no body.
	ContentType string
	Body        []byte
	// Stream replaces Body if the body has a file. It can be read until the call is closed.
	Stream       io.Reader
	StreamLength int64
}

// requestWriter collects the parts of a call's upstream request.
type requestWriter struct {
	call    *Call
	request Request
	// pathValues has the escaped text of each path parameter.
	pathValues map[string]string
	// hasNewPath is set if a path parameter has a value that the router has not checked.
	hasNewPath  bool
	query, form []pair
	cookies     []string
	fields      jsonMembers
	multipart   *multipartWriter
	// wholeBody is the value of BodyArgument, unless that is a file.
	wholeBody strictjson.Raw
	hasFields bool
}

// BuildRequest builds the request from the final arguments: the call's own and those that policy filled in.
//
// Each goes where the catalog says that the server reads it. One that the caller also sent in the query or the body
// stays there as well: an API may declare it in both, and then read only one.
func (c *Call) BuildRequest(finalArguments strictjson.Raw) (Request, error) {
	arguments, err := strictjson.ParseObject(finalArguments)
	if err != nil {
		return Request{}, err
	}
	w := &requestWriter{call: c, pathValues: map[string]string{}, fields: jsonMembers{}}
	w.request.Method = c.operation.tool.HTTP.Method
	if c.body.mediaType == policy.MultipartForm && !c.body.isFile {
		w.multipart = newMultipartWriter()
	}
	for _, argument := range arguments {
		for _, p := range c.listTargets(argument.Name) {
			if err := w.addValue(p, argument.Value); err != nil {
				return Request{}, fmt.Errorf("the value of %.64q cannot be written in the %s: it %w",
					argument.Name, p.In, err)
			}
		}
	}
	if w.request.Query != "" && w.query != nil {
		return Request{}, errors.New("a querystring parameter cannot be sent with other query parameters")
	}
	w.request.Query += encodePairs(w.query)
	w.request.Cookies = strings.Join(w.cookies, "; ")
	if err := w.writePath(); err != nil {
		return Request{}, err
	}
	err = w.writeBody()
	return w.request, err
}

// listTargets returns the parameters that carry an argument, as the caller used them.
func (c *Call) listTargets(argument string) []*parameter {
	targets := c.operation.listLocations(argument)
	for _, location := range [...]v1alpha1.ParameterLocation{v1alpha1.InQuery, v1alpha1.InBody} {
		sent := c.sent[sentKey{location, argument}].parameter
		if sent != nil && !slices.Contains(targets, sent) {
			isReplaced := func(p *parameter) bool { return p.In == location && p.Name == sent.Name }
			targets = append(slices.DeleteFunc(slices.Clone(targets), isReplaced), sent)
		}
	}
	return targets
}

func (w *requestWriter) addValue(p *parameter, value strictjson.Raw) error {
	c := w.call
	sent := c.sent[sentKey{p.In, p.Argument}]
	isAsSent := sent.parameter != nil && sent.parameter.Name == p.Name && bytes.Equal(sent.value, value)
	switch {
	case p.File && !isAsSent:
		return errors.New("does not describe a file that this request uploads")
	case p.File:
		return nil
	case p.Name == BodyArgument:
		w.wholeBody = value
		return nil
	case p.In == v1alpha1.InBody:
		if w.hasFields = true; isJSON(c.body.mediaType) {
			w.fields[p.Name] = value
			return nil
		}
	case p.In == v1alpha1.InPath && !isAsSent:
		w.hasNewPath = true
	}
	// These styles have several encodings, and the server may read only the caller's.
	if isAsSent && p.ContentType == "" && (p.Style == "" || p.Style == v1alpha1.StyleDeepObject) {
		return w.addPairs(p, sent.pairs)
	}
	pairs, err := formatValue(p, c.operation.getSchema(p), value)
	if err != nil {
		return err
	}
	for _, item := range pairs {
		if item.name != p.Name && !c.operation.isPartOfParameter(p, item.name) {
			return fmt.Errorf("needs the name %.64q, which the server could read as another parameter", item.name)
		}
	}
	return w.addPairs(p, pairs)
}

func (w *requestWriter) addPairs(p *parameter, pairs []pair) (err error) {
	for _, item := range pairs {
		switch p.In {
		case v1alpha1.InPath:
			w.pathValues[p.Name] = escapePathValue(p, item)
		case v1alpha1.InQuery:
			w.query = append(w.query, item)
		case v1alpha1.InQueryString:
			w.request.Query = strings.ReplaceAll(url.QueryEscape(item.value), "+", "%20")
		case v1alpha1.InHeader:
			err = w.addHeader(item)
		case v1alpha1.InCookie:
			err = w.addCookie(p, item)
		case v1alpha1.InBody:
			if w.multipart != nil {
				err = w.multipart.addField(item, p.ContentType)
			} else {
				w.form = append(w.form, item)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func escapePathValue(p *parameter, item pair) string {
	escaped := url.PathEscape(item.value)
	switch {
	case p.MultiSegment:
		return strings.ReplaceAll(escaped, "%2F", "/")
	case item.isDelimited:
		return strings.ReplaceAll(escaped, url.PathEscape(p.delimiter), p.delimiter)
	}
	return escaped
}

func (w *requestWriter) addHeader(item pair) error {
	if !httpguts.ValidHeaderFieldValue(item.value) || strings.Trim(item.value, " \t") != item.value {
		return errors.New("has a control character, or white space at one end")
	}
	for name, constant := range w.call.operation.server.Spec.Headers {
		if strings.EqualFold(name, item.name) && constant != item.value {
			return errors.New("differs from the constant in the ToolServer's headers")
		}
	}
	if w.request.Header == nil {
		w.request.Header = http.Header{}
	}
	w.request.Header[item.name] = []string{item.value}
	return nil
}

func (w *requestWriter) addCookie(p *parameter, item pair) error {
	var value strings.Builder
	for _, c := range []byte(item.value) {
		isCookieOctet := c > ' ' && c < 0x7f && c != '"' && c != ';' && c != '\\' && (c != ',' || item.isDelimited)
		switch {
		case isCookieOctet && (p.Style == v1alpha1.StyleCookie || c != '%' && c != '+'):
			value.WriteByte(c)
		case p.Style == v1alpha1.StyleCookie:
			return errors.New("has a character that the style cookie cannot express")
		default:
			fmt.Fprintf(&value, "%%%02X", c)
		}
	}
	w.cookies = append(w.cookies, item.name+"="+value.String())
	return nil
}

// writePath routes a path that the caller did not send, so that no argument can lead to another tool.
func (w *requestWriter) writePath() error {
	c := w.call
	w.request.Path = c.template.formatPath(w.pathValues)
	if !w.hasNewPath && c.isPathRouted {
		return nil
	}
	found, pairs, err := c.router.matchRequest(w.request.Method, w.request.Path)
	if err != nil || found != c.template || slices.ContainsFunc(pairs, func(item pair) bool {
		written, _ := url.PathUnescape(w.pathValues[item.name])
		return item.value != written
	}) {
		return errors.New("the path arguments are missing, or would lead to another tool or resource")
	}
	return nil
}

func (w *requestWriter) writeBody() error {
	format, files, request := &w.call.body, w.call.files, &w.request
	switch {
	case w.wholeBody == nil && !w.hasFields && files == nil && !format.isJSONObject && !format.isStreamed:
		return nil
	case w.hasFields && (w.wholeBody != nil || format.isFile):
		return fmt.Errorf("%s is the entire body, so the other arguments cannot be sent in it; list them in "+
			"the tool's http.query", BodyArgument)
	case format.isFile && files != nil:
		file := files.files[0]
		request.ContentType, request.Stream, request.StreamLength = file.contentType, files.openFile(file), file.size
		return nil
	case w.wholeBody != nil && isJSON(format.mediaType):
		request.Body = w.wholeBody
	case isJSON(format.mediaType):
		request.Body = w.fields.encode()
	case w.wholeBody.Kind() == '"' && !HasFields(format.mediaType):
		text, _ := strictjson.Unquote(w.wholeBody)
		request.Body = []byte(text)
	case w.wholeBody != nil || !HasFields(format.mediaType):
		return fmt.Errorf("the arguments cannot be written as %s", format.mediaType)
	case w.multipart != nil:
		w.multipart.setRequestBody(files, request)
		return nil
	default:
		request.Body = []byte(encodePairs(w.form))
	}
	if len(request.Body) > 0 {
		request.ContentType = format.contentType
	}
	return nil
}
