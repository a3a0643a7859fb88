package mcp

import (
	"regexp"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// shape is what the protocol defines a value to be. A list has the shape of its items. A member that has no shape,
// or whose value does not match its shape, is content.
type shape int

const (
	// contentShape is content whose key is the protocol's, so that a field's selector does not match that key.
	contentShape shape = iota + 1

	// These are the protocol's own values, which are never masked.
	scalarShape
	numberShape
	booleanShape
	timestampShape
	// filteredShape is inputRequests, each of which is filtered when it is authorized.
	filteredShape

	// These are content, in a form that clients validate.
	mediaShape
	iconSourceShape
	elicitationURLShape
	propertiesShape

	// These are objects, whose members are in shapeMembers.
	resultShape
	errorShape
	protocolErrorDataShape
	notificationShape
	samplingShape
	elicitationShape
	metaShape
	messageShape
	blockShape
	annotationsShape
	iconShape
	completionShape
	preferencesShape
	toolShape
	schemaShape
)

var shapeMembers = map[shape]map[string]shape{
	// A task's state is a result too.
	resultShape: {
		"_meta": metaShape, "resultType": scalarShape, "requestState": scalarShape, "inputRequests": filteredShape,
		"ttlMs": numberShape, "cacheScope": scalarShape, "nextCursor": scalarShape, "isError": booleanShape,
		"content": blockShape, "structuredContent": contentShape, "contents": blockShape, "messages": messageShape,
		"description": contentShape, "instructions": contentShape, "completion": completionShape,
		"task": resultShape, "taskId": scalarShape, "status": scalarShape, "statusMessage": contentShape,
		"createdAt": timestampShape, "lastUpdatedAt": timestampShape, "ttl": numberShape,
		"pollInterval": numberShape, "pollIntervalMs": numberShape, "result": resultShape, "error": errorShape,
	},
	errorShape: {"code": numberShape, "message": contentShape, "data": contentShape},
	protocolErrorDataShape: {
		"elicitations": elicitationShape, "supported": timestampShape, "requested": timestampShape,
	},
	notificationShape: {
		"_meta": metaShape, "progressToken": scalarShape, "progress": numberShape, "total": numberShape,
		"message": contentShape, "level": scalarShape, "logger": contentShape, "data": contentShape,
		"requestId": scalarShape, "reason": contentShape,
	},
	samplingShape: {
		"_meta": metaShape, "task": resultShape, "messages": messageShape, "systemPrompt": contentShape,
		"modelPreferences": preferencesShape, "includeContext": scalarShape, "temperature": numberShape,
		"maxTokens": numberShape, "stopSequences": contentShape, "metadata": contentShape,
		"tools": toolShape, "toolChoice": preferencesShape,
	},
	elicitationShape: {
		"_meta": metaShape, "task": resultShape, "mode": scalarShape, "message": contentShape,
		"requestedSchema": schemaShape, "elicitationId": scalarShape, "url": elicitationURLShape,
	},
	metaShape: {
		"progressToken": scalarShape, mcp.MetaSubscription: scalarShape,
		"io.modelcontextprotocol/related-task": resultShape, "io.modelcontextprotocol/serverInfo": toolShape,
	},
	messageShape: {"_meta": metaShape, "role": scalarShape, "content": blockShape},
	// A resource's contents are a block too.
	blockShape: {
		"_meta": metaShape, "type": scalarShape, "annotations": annotationsShape, "mimeType": scalarShape,
		"text": contentShape, "data": mediaShape, "blob": mediaShape, "resource": blockShape,
		"uri": contentShape, "name": contentShape, "title": contentShape, "description": contentShape,
		"size": numberShape, "icons": iconShape,
		"id": scalarShape, "toolUseId": scalarShape, "input": contentShape,
		"content": blockShape, "structuredContent": contentShape, "isError": booleanShape,
	},
	annotationsShape: {
		"audience": scalarShape, "priority": numberShape, "lastModified": timestampShape, "title": contentShape,
		"readOnlyHint": booleanShape, "destructiveHint": booleanShape, "idempotentHint": booleanShape,
		"openWorldHint": booleanShape,
	},
	iconShape:       {"src": iconSourceShape, "mimeType": scalarShape, "sizes": scalarShape, "theme": scalarShape},
	completionShape: {"values": contentShape, "total": numberShape, "hasMore": booleanShape},
	preferencesShape: {
		"hints": toolShape, "costPriority": numberShape, "speedPriority": numberShape,
		"intelligencePriority": numberShape, "mode": scalarShape, "taskSupport": scalarShape,
	},
	// A server and a model are described like a tool.
	toolShape: {
		"_meta": metaShape, "name": scalarShape, "version": scalarShape, "title": contentShape,
		"description": contentShape, "icons": iconShape, "annotations": annotationsShape,
		"inputSchema": schemaShape, "outputSchema": schemaShape, "execution": preferencesShape,
	},
	// The keywords that list values of a property are handled by contentWalker.mapPropertyValues.
	schemaShape: {
		"$schema": scalarShape, "$ref": scalarShape, "type": scalarShape, "format": scalarShape,
		"pattern": scalarShape, "required": scalarShape, "properties": propertiesShape, "$defs": propertiesShape,
		"title": contentShape, "description": contentShape, "enumNames": contentShape,
		"items": schemaShape, "oneOf": schemaShape, "anyOf": schemaShape, "allOf": schemaShape,
		"additionalProperties": schemaShape, "uniqueItems": booleanShape,
		"minimum": numberShape, "maximum": numberShape, "exclusiveMinimum": numberShape,
		"exclusiveMaximum": numberShape, "multipleOf": numberShape, "minLength": numberShape,
		"maxLength": numberShape, "minItems": numberShape, "maxItems": numberShape,
	},
}

// getPayloadShape returns the shape of the params, error or result of m.
func getPayloadShape(m *mcp.Message) shape {
	switch {
	case m.Error != nil:
		return errorShape
	case m.IsResponse(), strings.HasPrefix(m.Method, "notifications/tasks"):
		return resultShape
	case m.Method == sampling.method:
		return samplingShape
	case m.Method == elicitation.method:
		return elicitationShape
	}
	return notificationShape
}

var timestampPattern = regexp.MustCompile(`^"\d{4}-\d\d-\d\d([Tt ][\d:.]{5,18}([Zz]|[+-][\d:]{2,5})?)?"$`)

// isProtocolValue reports whether value, which is not a list, is one of the protocol's own values of shape s.
func (s shape) isProtocolValue(value strictjson.Raw) bool {
	switch kind := value.Kind(); s {
	case scalarShape:
		return kind != '{'
	case numberShape:
		return kind == '0' || kind == 'n'
	case booleanShape, schemaShape:
		return kind == 't' || kind == 'f'
	case timestampShape:
		return timestampPattern.Match(value)
	}
	return false
}
