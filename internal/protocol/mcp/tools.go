package mcp

import (
	"bytes"
	"fmt"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxPages bounds the listing of a server that always returns another cursor.
const maxPages = 1000

// ComputeToolDigest returns the pin of a tool's definition. It covers all that a model reads or a client acts
// on, whatever the order of keys or the notation of numbers, and omits icons and _meta.
func ComputeToolDigest(definition strictjson.Object) (string, error) {
	covered := append(strictjson.Object(nil), definition...)
	covered.Delete("icons")
	covered.Delete("_meta")
	canonical := covered.Encode()
	if err := canonical.Canonicalize(); err != nil {
		return "", err
	}
	return strictjson.ComputeDigest(canonical), nil
}

// ListTools returns the tool definitions on all pages. fetchPage makes one tools/list request.
func ListTools(
	fetchPage func(params strictjson.Object) (result strictjson.Object, err error),
) ([]strictjson.Raw, error) {
	var tools []strictjson.Raw
	var params strictjson.Object
	for size, pages := 0, 0; pages < maxPages && size <= MaxResponseBytes; pages++ {
		result, err := fetchPage(params)
		if err != nil {
			return nil, err
		}
		listed, err := ParseItems(result.Get("tools"))
		if err != nil {
			return nil, fmt.Errorf(`"tools" in the server's list: %w`, err)
		}
		tools, size = append(tools, listed...), size+len(result.Get("tools"))
		cursor := result.Get("nextCursor")
		// An empty cursor is a valid one, but some servers end every list with it.
		if strictjson.IsAbsent(cursor) || string(cursor) == `""` && len(listed) == 0 {
			return tools, nil
		}
		if bytes.Equal(cursor, params.Get("cursor")) {
			return tools[:len(tools)-len(listed)], nil
		}
		params = strictjson.Object{{Name: "cursor", Value: cursor}}
	}
	return nil, fmt.Errorf("the server's list of tools goes on past %d pages or %d MiB", maxPages, MaxResponseBytes>>20)
}

// ParseItems splits an array. Null, which some servers send for an empty list, has no items.
func ParseItems(list strictjson.Raw) ([]strictjson.Raw, error) {
	if strictjson.IsAbsent(list) {
		return nil, nil
	}
	return strictjson.ParseArray(list)
}
