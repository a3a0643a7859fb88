package httpcall

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// MaxBodyBytes bounds a request's body, apart from its files.
	MaxBodyBytes = 32 << 20

	typeJSON   = "application/json"
	typeForm   = "application/x-www-form-urlencoded"
	typeBinary = "application/octet-stream"
)

// bodyFormat is the way in which a call's body is read and written.
type bodyFormat struct {
	// contentType is the entry of the route's content types that the body has, and mediaType the same without
	// parameters. For a file, contentType is the caller's.
	contentType, mediaType string
	// boundary is that of the caller's multipart body.
	boundary string
	// isFile is set if the entire body is a file, and isStreamed also if it is multipart.
	isFile, isStreamed bool
	// isJSONObject is set if the body is sent even if it has no fields.
	isJSONObject bool
	// err is why the request cannot have a body. It does not apply to an empty one.
	err error
}

func isJSON(mediaType string) bool {
	return mediaType == typeJSON || strings.HasSuffix(mediaType, "+json")
}

// HasFields reports whether a body of the media type can be read as several arguments.
func HasFields(mediaType string) bool {
	return isJSON(mediaType) || mediaType == typeForm || mediaType == policy.MultipartForm
}

// getContentTypes returns the types in which the server reads the route's body.
func (o *operation) getContentTypes() []string {
	if listed := o.tool.HTTP.ContentTypes; len(listed) > 0 {
		return listed
	}
	// With two types, the caller could choose the one that the server ignores, and so omit the checked fields.
	return []string{typeJSON}
}

func getMediaRange(contentType string) string {
	if contentType == typeJSON {
		return typeJSON
	}
	mediaType, _, _ := policy.ParseMediaRange(contentType)
	return mediaType
}

// newBodyFormat returns the format of an entry of the route's content types. If the route takes either fields or
// a file, only the types that have no fields are files.
func (o *operation) newBodyFormat(contentType string) bodyFormat {
	format := bodyFormat{contentType: contentType, mediaType: getMediaRange(contentType)}
	if p := o.byName[parameterKey{v1alpha1.InBody, BodyArgument}]; p != nil && p.File {
		isFileType := func(other string) bool { return !HasFields(getMediaRange(other)) }
		format.isFile = isFileType(contentType) || !slices.ContainsFunc(o.getContentTypes(), isFileType)
	}
	return format
}

func (o *operation) selectBodyFormat(request *http.Request) bodyFormat {
	sent := request.Header.Get("Content-Type")
	format, err := o.matchContentType(sent)
	switch {
	case !policy.AcceptsBody(o.tool.HTTP.Method):
		format.err = fmt.Errorf("a %s request cannot have a body", o.tool.HTTP.Method)
	case request.Header["Content-Encoding"] != nil:
		format.err = errors.New("the body must be uncompressed")
	case err != nil:
		format.err = err
	case format.isFile:
		format.isStreamed = request.ContentLength != 0 || sent != ""
	case format.mediaType == policy.MultipartForm:
		format.isStreamed = request.ContentLength != 0
	}
	return format
}

// matchContentType selects the route's content type that matches sent, or its first if sent is empty. The caller
// cannot choose another, since a server that ignores a body of that type would never receive the checked arguments.
func (o *operation) matchContentType(sent string) (format bodyFormat, _ error) {
	listed := o.getContentTypes()
	if sent == "" && !strings.Contains(listed[0], "*") {
		return o.newBodyFormat(listed[0]), nil
	}
	sent = cmp.Or(sent, typeBinary)
	mediaType, parameters, err := policy.ParseMediaRange(sent)
	if err != nil {
		return format, err
	}
	index := slices.IndexFunc(listed, func(entry string) bool { return getMediaRange(entry) == mediaType })
	if index < 0 {
		index = slices.IndexFunc(listed, func(entry string) bool { return isInRange(mediaType, getMediaRange(entry)) })
	}
	if index < 0 || strings.Contains(mediaType, "*") {
		return format, fmt.Errorf("the body is %.64s, and this tool takes %s; its http.contentTypes can name others",
			mediaType, strings.Join(listed, " or "))
	}
	format = o.newBodyFormat(listed[index])
	format.boundary = parameters["boundary"]
	if format.isFile {
		format.contentType = sent
	} else if len(parameters) > 0 {
		_, err = policy.ParseMediaType(sent)
	}
	return format, err
}

// isInRange is false for forms, because a server would read a file of that type as unchecked fields.
func isInRange(mediaType, mediaRange string) bool {
	prefix, isRange := strings.CutSuffix(mediaRange, "/*")
	return isRange && (prefix == "*" || strings.HasPrefix(mediaType, prefix+"/")) &&
		mediaType != typeForm && !strings.HasPrefix(mediaType, "multipart/")
}

func (c *Call) readBufferedBody(r *http.Request) error {
	body, err := memory.ReadRequest(r, MaxBodyBytes, memory.ArgumentsCost)
	switch {
	case errors.Is(err, memory.ErrTooLarge):
		return fmt.Errorf("%w: the body is larger than %d MiB", err, MaxBodyBytes>>20)
	case err != nil:
		return fmt.Errorf("the body cannot be read: %w", err)
	case len(body) == 0:
		// A body is generated if policy fills in arguments.
		c.body = c.operation.newBodyFormat(c.operation.getContentTypes()[0])
		return nil
	}
	return c.parseBufferedBody(body)
}

func (c *Call) parseBufferedBody(body strictjson.Raw) error {
	switch {
	case c.body.err != nil:
		return c.body.err
	case c.body.isFile || c.body.mediaType == policy.MultipartForm:
		return errors.New("the body is longer than its Content-Length")
	case !utf8.Valid(body):
		return errors.New("the body must be UTF-8, unless the tool declares " + BodyArgument + " as a file")
	case c.body.mediaType == typeForm:
		pairs, err := parsePairs(string(body))
		if err != nil {
			return fmt.Errorf("the form cannot be read: %w", err)
		}
		return c.addPairs(pairs, func(name string) (*parameter, error) {
			return c.operation.resolvePair(v1alpha1.InBody, name)
		})
	case !isJSON(c.body.mediaType):
		body = strictjson.Quote(string(body))
	case body.Kind() == '{':
		return c.parseJSONFields(body)
	case !body.IsValid():
		return errors.New("the body is not valid JSON")
	}
	if p := c.operation.byName[parameterKey{v1alpha1.InBody, BodyArgument}]; p == nil || p.File {
		return fmt.Errorf("the body is not a JSON object or a form, and the tool's schema does not declare %s",
			BodyArgument)
	}
	c.values[BodyArgument] = body
	return nil
}

func (c *Call) parseJSONFields(body []byte) error {
	object, err := strictjson.ParseObject(body)
	if err != nil {
		return fmt.Errorf("the body is not valid JSON: %w", err)
	}
	c.body.isJSONObject = true
	for _, member := range object {
		p, err := c.operation.resolveName(v1alpha1.InBody, member.Name)
		if err != nil {
			return err
		}
		if p.File {
			return fmt.Errorf("%.64q is a file, and must be sent as %s", p.Name, policy.MultipartForm)
		}
		if err := c.addArgument(p, member.Value); err != nil {
			return err
		}
	}
	return nil
}
