package openairesponses

import (
	"crypto/rand"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/shared/textutil"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

const (
	// noticeIDPrefix starts the id of each message that the sidecar generates, and that the provider does not know.
	noticeIDPrefix = "msg_remit_"
	// maxEncodedTextBytes bounds the text that a notice's id carries.
	maxEncodedTextBytes = 16 << 10
)

// newNotice returns a message item. If mayBeReferenced is true, its id also encodes text, so that any pod can
// resolve an item_reference to it.
func newNotice(text string, asRefusal, mayBeReferenced bool) *jsontree.Node {
	id := noticeIDPrefix + rand.Text()
	if mayBeReferenced {
		id += "_" + base64.RawURLEncoding.EncodeToString([]byte(textutil.Truncate(text, maxEncodedTextBytes)))
	}
	part := jsontree.NewObject("type", "output_text", "text", text, "annotations", jsontree.List())
	if asRefusal {
		part = jsontree.NewObject("type", "refusal", "refusal", text)
	}
	return jsontree.NewObject("id", id, "type", "message", "role", "assistant", "status", "completed",
		"content", jsontree.List(part))
}

// decodeNoticeID returns the text that follows the random part of suffix, or "".
func decodeNoticeID(suffix string) string {
	_, encoded, _ := strings.Cut(suffix, "_")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || !utf8.Valid(text) {
		return ""
	}
	return string(text)
}

// restoreNotices makes the sidecar's notices valid as input. The provider does not know their ids, and accepts a
// reasoning item only together with the item that followed it, which was the denied call.
func restoreNotices(input *jsontree.Node) {
	var reasoning []*jsontree.Node
	dropped := map[*jsontree.Node]bool{}
	for _, item := range input.Items() {
		id := item.GetString("id")
		if strings.HasPrefix(id, "rs_") {
			reasoning = append(reasoning, item)
			continue
		}
		if suffix, isNotice := strings.CutPrefix(id, noticeIDPrefix); isNotice {
			for _, orphan := range reasoning {
				dropped[orphan] = true
			}
			if item.Get("content") != nil {
				item.Remove("id", "status")
			} else if text := decodeNoticeID(suffix); text != "" {
				item.Replace(jsontree.NewObject("role", "assistant", "content", text))
			} else {
				dropped[item] = true
			}
		}
		reasoning = reasoning[:0]
	}
	if len(dropped) > 0 {
		input.FilterChildren(func(item *jsontree.Node) bool { return !dropped[item] })
	}
}
