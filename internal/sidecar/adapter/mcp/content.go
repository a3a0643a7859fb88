package mcp

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// maxEnvelopeDepth is deeper than the protocol nests its own objects. All below it is content.
const maxEnvelopeDepth = 16

// getContentMapper returns the enforcer.Result.MapContent for the payload of m.
func getContentMapper(m *mcp.Message) func([]byte, enforcer.ContentFunc) ([]byte, error) {
	root := getPayloadShape(m)
	return func(body []byte, edit enforcer.ContentFunc) ([]byte, error) {
		return contentWalker{edit: edit}.mapValue("", body, root)
	}
}

// contentWalker applies edit to each piece of content in a payload, and keeps the protocol's own keys and values.
type contentWalker struct {
	edit  enforcer.ContentFunc
	depth int
	// property is the name of the property whose schema is being walked.
	property string
}

// mapValue rewrites the value of the member name, which has shape s.
func (w contentWalker) mapValue(name string, value strictjson.Raw, s shape) (strictjson.Raw, error) {
	w.depth++
	switch kind := value.Kind(); {
	case s == filteredShape && w.depth == 2:
		return value, nil
	case s == 0, s == filteredShape, w.depth > maxEnvelopeDepth:
	case s == contentShape:
		return w.edit(value)
	case kind == '[':
		return mapItems(value, func(item strictjson.Raw) (strictjson.Raw, error) { return w.mapValue(name, item, s) })
	case s.isProtocolValue(value):
		return value, nil
	case kind == '{' && s >= propertiesShape:
		return w.mapObject(value, s)
	case kind == '"' && s == iconSourceShape:
		return w.mapIconSource(value)
	case kind == '"' && s == elicitationURLShape:
		return w.mapElicitationURL(value)
	}
	return w.mapField(name, value)
}

func mapItems(list strictjson.Raw, mapItem enforcer.ContentFunc) (strictjson.Raw, error) {
	items, err := strictjson.ParseArray(list)
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = mapItem(items[i])
	}
	return strictjson.EncodeArray(items), err
}

// mapField rewrites value as the content of a field, which a selector may name.
func (w contentWalker) mapField(name string, value strictjson.Raw) (strictjson.Raw, error) {
	edited, err := w.edit(strictjson.Object{{Name: name, Value: value}}.Encode())
	if members := parseObject(edited); len(members) == 1 {
		return members[0].Value, err
	}
	return strictjson.Raw("null"), err
}

func (w contentWalker) mapObject(value strictjson.Raw, s shape) (strictjson.Raw, error) {
	members, err := strictjson.ParseObject(value)
	if s == blockShape && hasUnreadableBlob(members) {
		members.Delete("blob")
		members.Set("mimeType", strictjson.Quote("text/plain"))
		members.Set("text", strictjson.Quote(redact.FileWithheld))
	}
	for i := 0; i < len(members) && err == nil; i++ {
		members[i].Value, err = w.mapMember(members, members[i], s)
	}
	return slices.DeleteFunc(members, func(m strictjson.Member) bool { return m.Value == nil }).Encode(), err
}

// mapMember returns the new value of a member of parent, which has shape s, or nil to remove it.
func (w contentWalker) mapMember(parent strictjson.Object, m strictjson.Member, s shape) (strictjson.Raw, error) {
	memberShape := shapeMembers[s][m.Name]
	switch {
	case s == propertiesShape:
		w.property, memberShape = m.Name, schemaShape
	case s == schemaShape && (m.Name == "enum" || m.Name == "const" || m.Name == "default"):
		return w.mapPropertyValues(m)
	case s == errorShape && m.Name == "data" && hasProtocolData(parent):
		memberShape = protocolErrorDataShape
	case (m.Name == "id" || m.Name == "toolUseId") && !strings.HasPrefix(parent.GetString("type"), "tool_"):
		memberShape = 0
	case memberShape == mediaShape:
		return w.mapMedia(m.Value, parent.GetString("mimeType"))
	}
	return w.mapValue(m.Name, m.Value, memberShape)
}

// hasProtocolData reports whether the protocol defines the data of the error that has members.
func hasProtocolData(members strictjson.Object) bool {
	code, _ := strconv.Atoi(string(members.Get("code")))
	return code == mcp.CodeElicitationRequired || code == mcp.CodeUnsupportedVersion
}

// mapPropertyValues rewrites a keyword that has values of w.property. A default that is masked is removed, because
// a client would submit the mask, or reject its type.
func (w contentWalker) mapPropertyValues(keyword strictjson.Member) (strictjson.Raw, error) {
	mapChoice := func(value strictjson.Raw) (strictjson.Raw, error) { return w.mapField(w.property, value) }
	if keyword.Name == "enum" && keyword.Value.Kind() == '[' {
		return mapItems(keyword.Value, mapChoice)
	}
	edited, err := mapChoice(keyword.Value)
	if keyword.Name == "default" && !bytes.Equal(edited, keyword.Value) {
		return nil, err
	}
	return edited, err
}

// hasUnreadableBlob reports whether members are those of a resource that is neither text nor media.
func hasUnreadableBlob(members strictjson.Object) bool {
	encoded, isString := strictjson.Unquote(members.Get("blob"))
	if !isString || redact.IsMediaType(members.GetString("mimeType")) {
		return false
	}
	decoded, err := redact.DecodeBase64(encoded)
	return err != nil || !redact.IsText(decoded)
}

// mapMedia rewrites Base64 that holds text. Images, audio and video are not modified.
func (w contentWalker) mapMedia(value strictjson.Raw, mimeType string) (strictjson.Raw, error) {
	encoded, isString := strictjson.Unquote(value)
	decoded, err := redact.DecodeBase64(encoded)
	switch {
	case !isString || err != nil:
		return w.edit(value)
	case redact.IsMediaType(mimeType), !redact.IsText(decoded):
		return value, nil
	}
	edited, err := w.edit(strictjson.Quote(string(decoded)))
	text, _ := strictjson.Unquote(edited)
	return strictjson.Quote(base64.StdEncoding.EncodeToString([]byte(text))), err
}

var imageURLPattern = regexp.MustCompile(`^data:image/[a-z.-]+;base64,[A-Za-z0-9+/]*=*$`)

// mapIconSource rewrites an icon's URL, unless that is the image itself.
func (w contentWalker) mapIconSource(value strictjson.Raw) (strictjson.Raw, error) {
	if source, _ := strictjson.Unquote(value); imageURLPattern.MatchString(source) {
		return value, nil
	}
	return w.edit(value)
}

var originPattern = regexp.MustCompile(`^https?://[\w.:\[\]-]+(/|$)`)

// mapElicitationURL rewrites what follows the origin of a URL that the user is sent to.
func (w contentWalker) mapElicitationURL(value strictjson.Raw) (strictjson.Raw, error) {
	target, _ := strictjson.Unquote(value)
	origin := originPattern.FindString(target)
	edited, err := w.edit(strictjson.Quote(target[len(origin):]))
	rest, _ := strictjson.Unquote(edited)
	return strictjson.Quote(origin + rest), err
}
