package content

import (
	"encoding/base64"
	"strings"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// editOrWithholdFile edits the text in a file block. If the file cannot be read, it replaces the
// block with a text block and returns true.
func (w *walker) editOrWithholdFile(block *jsontree.Node) bool {
	var isReadable bool
	textType := "text"
	switch block.Get("type").Text() {
	case "document":
		source := block.Get("source")
		switch source.Get("type").Text() {
		case "base64":
			isReadable = w.editFileData(source.Get("data"))
		case "file", "url":
		default:
			return false
		}
	case "file":
		if !block.Get("file").HasKind('{') {
			return false // This is a tool's own data, such as a directory entry.
		}
		isReadable = w.editFileData(block.Get("file").Get("file_data"))
	case "input_file":
		isReadable = w.editFileData(block.Get("file_data"))
		textType = "input_text"
	default:
		return false
	}
	if !isReadable {
		block.Replace(jsontree.NewObject("type", textType, "text", redact.FileWithheld))
	}
	return !isReadable
}

// editFileData edits Base64 or a Base64 data URL, and reports whether it is text or media. data is nil
// for a file that the provider fetches itself.
func (w *walker) editFileData(data *jsontree.Node) bool {
	if !data.HasKind('"') {
		return false
	}
	text := data.Text()
	prefix := text[:strings.IndexByte(text, ',')+1]
	if redact.IsMediaType(strings.TrimPrefix(prefix, "data:")) {
		return true
	}
	decoded, err := redact.DecodeBase64(text[len(prefix):])
	if err != nil || !redact.IsText(decoded) {
		return false
	}
	if edited := jsontree.New(w.editValue(jsontree.Encode(string(decoded)))).Text(); edited != string(decoded) {
		data.Replace(prefix + base64.StdEncoding.EncodeToString([]byte(edited)))
	}
	return true
}
