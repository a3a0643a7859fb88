// Package content locates the data of a tool's result among the content blocks that carry it.
package content

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// maxDepth bounds the nesting of the blocks in a result that is redacted.
const maxDepth = 16

// blockSchema classifies the members of an object that an API defines inside a tool result. A member that it
// does not list is the tool's data, and is redacted as JSON together with its name.
type blockSchema struct {
	// structural members are kept: the provider would reject them if a pattern matched in them.
	structural []string
	// content members hold text or further blocks.
	content []string
	// children gives the schema of members that hold objects which are not blocks.
	children map[string]*blockSchema
}

// blockSchemas maps each block type to its schema. The key "" is for a block without a type.
type blockSchemas map[string]*blockSchema

var citationSchema = &blockSchema{structural: []string{
	"enabled", "document_index", "search_result_index", "encrypted_index", "start_char_index", "end_char_index",
	"start_page_number", "end_page_number", "start_block_index", "end_block_index",
}}

// contentBlocks has the block types of all three APIs, because compatible servers accept each other's.
var contentBlocks = blockSchemas{
	// Anthropic Messages.
	"text":  {content: []string{"text"}, children: map[string]*blockSchema{"citations": citationSchema}},
	"image": {structural: []string{"transformations"}, content: []string{"source"}},
	"document": {
		content: []string{"source"}, children: map[string]*blockSchema{"citations": citationSchema},
	},
	"search_result": {
		content: []string{"content"}, children: map[string]*blockSchema{"citations": citationSchema},
	},
	"tool_reference": {structural: []string{"tool_name"}},
	"browser_state": {children: map[string]*blockSchema{
		"tabs":          {structural: []string{"tab_id", "active"}},
		"state_changes": {structural: []string{"tab_id", "download_id", "size_bytes"}},
	}},

	// OpenAI Chat Completions.
	"image_url": {structural: []string{"image_url"}},
	"file":      {children: map[string]*blockSchema{"file": {structural: []string{"file_id", "file_data"}}}},

	// OpenAI Responses.
	"input_text":          {content: []string{"text"}},
	"output_text":         {content: []string{"text"}},
	"input_image":         {structural: []string{"detail", "file_id", "image_url"}},
	"input_file":          {structural: []string{"detail", "file_id", "file_data"}},
	"input_audio":         {structural: []string{"audio_url", "file_id", "format", "input_audio"}},
	"computer_screenshot": {structural: []string{"detail", "file_id", "image_url"}},
}

// sourceBlocks has the schemas of the source member of an Anthropic image or document.
var sourceBlocks = blockSchemas{
	"base64":  {structural: []string{"media_type", "data"}},
	"file":    {structural: []string{"file_id"}},
	"text":    {structural: []string{"media_type"}, content: []string{"data"}},
	"content": {content: []string{"content"}},
	"url":     {content: []string{"url"}},
}

// shellBlocks has the schema of an entry of a shell_call_output.
var shellBlocks = blockSchemas{"": {
	content:  []string{"stdout", "stderr"},
	children: map[string]*blockSchema{"outcome": {structural: []string{"exit_code"}}},
}}

// commonStructuralMembers are structural in every object that has a blockSchema.
var commonStructuralMembers = []string{"type", "cache_control", "prompt_cache_breakpoint"}

// EditFunc rewrites one piece of data. Text is a JSON string.
type EditFunc = func(strictjson.Raw) (strictjson.Raw, error)

// MapBlocks applies edit to the data in body, which is content blocks or arbitrary JSON.
func MapBlocks(body []byte, edit EditFunc) ([]byte, error) {
	return mapContent(body, contentBlocks, edit)
}

// MapShellOutput is MapBlocks for the output of an OpenAI shell call.
func MapShellOutput(body []byte, edit EditFunc) ([]byte, error) {
	return mapContent(body, shellBlocks, edit)
}

// ErrMalformed is wrapped by the error for blocks that are ambiguous or nested too deeply.
var ErrMalformed = errors.New("a tool result is malformed")

func mapContent(body []byte, schemas blockSchemas, edit EditFunc) ([]byte, error) {
	root := jsontree.New(strictjson.Raw(body))
	w := walker{edit: edit}
	w.walkContent(root, schemas, 0)
	if err := root.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return root.Bytes(), w.err
}

// walker edits one tool result in place.
type walker struct {
	edit EditFunc
	// err is the first error of edit.
	err error
}

// walkContent edits a string, a block of a type in schemas, arbitrary JSON, or an array of these.
func (w *walker) walkContent(content *jsontree.Node, schemas blockSchemas, depth int) {
	switch {
	case content.HasKind('"'):
		content.Replace(w.editValue(content.Bytes()))
	case depth >= maxDepth:
		content.Failf("content blocks are nested more than %d levels deep", maxDepth)
	case content.HasKind('['):
		for _, item := range content.Items() {
			w.walkContent(item, schemas, depth+1)
		}
	case content.HasKind('{') && schemas[content.Get("type").Text()] != nil:
		if !w.editOrWithholdFile(content) {
			w.walkBlock(content, schemas[content.Get("type").Text()], depth)
		}
	default:
		content.Replace(w.editValue(content.Bytes()))
	}
}

func (w *walker) editValue(value strictjson.Raw) strictjson.Raw {
	edited, err := w.edit(value)
	if err != nil {
		w.err = cmp.Or(w.err, err)
		return value
	}
	return edited
}

func (w *walker) walkBlock(block *jsontree.Node, schema *blockSchema, depth int) {
	for _, member := range block.Members() {
		switch name := member.Name(); {
		case slices.Contains(commonStructuralMembers, name):
		case slices.Contains(schema.structural, name):
		case slices.Contains(schema.content, name):
			schemas := contentBlocks
			if name == "source" {
				schemas = sourceBlocks
			}
			w.walkContent(member, schemas, depth+1)
		case schema.children[name] != nil:
			w.walkChildren(member, schema.children[name], depth+1)
		default:
			w.walkMember(member)
		}
	}
}

// walkChildren edits an object of the given schema, or an array of them.
func (w *walker) walkChildren(value *jsontree.Node, schema *blockSchema, depth int) {
	children := value.Items()
	if !value.HasKind('[') {
		children = jsontree.List(value)
	}
	for _, child := range children {
		if child.HasKind('{') {
			w.walkBlock(child, schema, depth)
		} else {
			w.walkContent(child, nil, depth)
		}
	}
}

// walkMember edits a member together with its name, which redact.fields may select.
func (w *walker) walkMember(member *jsontree.Node) {
	edited := w.editValue(jsontree.NewObject(member.Name(), member).Bytes())
	for _, result := range jsontree.New(edited).Members() {
		member.Replace(result)
		member.Rename(result.Name())
	}
}
