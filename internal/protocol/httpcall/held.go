package httpcall

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// sentOverheadBytes estimates the memory of one pair or sentValue, without its text.
const sentOverheadBytes = 96

// CountRetainedBytes estimates the memory that the call keeps besides Arguments.
func (c *Call) CountRetainedBytes() (size int) {
	for _, sent := range c.sent {
		size += sentOverheadBytes + len(sent.value)
		for _, item := range sent.pairs {
			// An escaped text takes up to three bytes for each decoded one.
			size += sentOverheadBytes + 3*(len(item.name)+len(item.value))
		}
	}
	return size
}

// Rebind moves a waiting call to the router of a newer catalog. It fails if that would read the request differently.
func (c *Call) Rebind(router *Router) error {
	previous := c.operation
	found := router.byTool[c.Tool]
	if found == nil || !reflect.DeepEqual(found.tool.HTTP, previous.tool.HTTP) ||
		!reflect.DeepEqual(found.tool.InputSchema, previous.tool.InputSchema) ||
		!reflect.DeepEqual(router.server.Spec.Parameters, previous.server.Spec.Parameters) {
		return errors.New("the tool's entry in the catalog changed while the call waited")
	}
	c.router, c.template, c.operation = router, found, found.getOperation()
	// Another route may now match the path.
	c.isPathRouted = false
	_, err := c.BuildRequest(c.Arguments)
	return err
}

// NewCall returns the call of a tool with stored arguments, for which there is no request. contentType selects
// among the tool's content types if the arguments do not.
func (r *Router) NewCall(tool string, arguments strictjson.Raw, contentType string) (*Call, error) {
	found := r.byTool[tool]
	if found == nil {
		return nil, ErrNoTool
	}
	c := &Call{Tool: tool, Arguments: arguments, router: r, template: found, operation: found.getOperation()}
	members, err := strictjson.ParseObject(arguments)
	if err != nil {
		return nil, err
	}
	if c.body, err = c.operation.selectStoredFormat(members.Get(BodyArgument), contentType); err != nil {
		return nil, err
	}
	for _, member := range members {
		if err := c.checkStoredArgument(member.Name); err != nil {
			return nil, err
		}
	}
	_, err = c.BuildRequest(arguments)
	return c, err
}

// checkStoredArgument applies the checks of a request's names, since an application can create a hold without one.
func (c *Call) checkStoredArgument(name string) (err error) {
	p := c.operation.listLocations(name)[0]
	switch {
	case p.File:
		return errors.New("files are not stored with a hold; repeat the upload, or send it with Remit-Wait")
	case c.operation.byArgument[name] != nil:
		return nil
	case p.In == v1alpha1.InBody && isJSON(c.body.mediaType):
		p, err = c.operation.resolveName(p.In, name)
	default:
		p, err = c.operation.resolvePair(p.In, name)
	}
	if err == nil && p.Argument != name {
		err = fmt.Errorf("%.64q is not an argument of this tool", name)
	}
	return err
}

// selectStoredFormat returns the first content type that can carry the arguments. Types with the same encoding may
// differ in meaning, as two kinds of patch do, so contentType must then name one.
func (o *operation) selectStoredFormat(wholeBody strictjson.Raw, contentType string) (bodyFormat, error) {
	var candidates []string
	jsonCount := 0
	for _, entry := range o.getContentTypes() {
		mediaType := getMediaRange(entry)
		carriesText := wholeBody.Kind() == '"' && !HasFields(mediaType)
		if isJSON(mediaType) {
			jsonCount++
		}
		if isJSON(mediaType) || carriesText || wholeBody == nil && HasFields(mediaType) {
			candidates = append(candidates, entry)
		}
	}
	index := 0
	if len(candidates) == 0 {
		candidates = o.getContentTypes()
	} else if len(candidates) > 1 && (wholeBody != nil || jsonCount > 1) {
		index = slices.IndexFunc(candidates, func(entry string) bool {
			return getMediaRange(entry) == getMediaRange(contentType)
		})
	}
	if index < 0 {
		return bodyFormat{}, fmt.Errorf("the tool takes %s; name one in Content-Type", strings.Join(candidates, " or "))
	}
	format := o.newBodyFormat(candidates[index])
	format.isJSONObject = isJSON(format.mediaType) && !format.isFile && len(o.tool.HTTP.ContentTypes) > 0 &&
		policy.AcceptsBody(o.tool.HTTP.Method) && o.byArgument[BodyArgument] == nil
	return format, nil
}
