package provider

import (
	"crypto/rand"
	"errors"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// Role classifies a part.
type Role int

const (
	// RoleOther is emitted like text, and is kept even when the calls before it are denied.
	RoleOther Role = iota
	// RoleText is the model's text.
	RoleText
	// RoleThinking is signed over the conversation so far, hidden turns included.
	RoleThinking
	// RoleCall is a tool call for the agent to run.
	RoleCall
	// RoleHosted is a tool call that the provider runs, its result, or both.
	RoleHosted
	// RoleNotice is the sidecar's text, which replaces denied calls.
	RoleNotice
)

// Part is one block or item of a response.
type Part struct {
	PartInfo
	Value *jsontree.Node
	// Choice is the index of the alternative that the part belongs to.
	Choice int
	// Streamed is set if the part arrives in events, and Closed once all of them have arrived.
	Streamed, Closed bool
	// Unordered is set if the part has no position relative to the calls, and so is never buffered behind them.
	Unordered bool
	// Deltas has the concatenated deltas of each field.
	Deltas map[string]*strings.Builder
}

// PartInfo is what a Decoder parses from a part's value.
type PartInfo struct {
	Role Role
	// ID pairs a call with its result.
	ID, Tool  string
	Arguments strictjson.Raw
	// SetArguments writes the checked arguments into the value.
	SetArguments func(arguments strictjson.Raw)
	// ArgumentNames, unless nil, lists the only arguments that the value can carry.
	ArgumentNames []string
	// Truncated is set if the model had not finished the call.
	Truncated bool
	// Result is that of a call which the provider ran. ResultOf names the tool, if the call is a separate part.
	Result   *jsontree.Node
	ResultOf string
	Failed   bool
}

// ReadArgumentsFromString reads the arguments from the JSON text in the string member "arguments" of container.
func (p *Part) ReadArgumentsFromString(container *jsontree.Node) {
	p.Arguments = strictjson.Raw(GetArgumentsText(container))
	p.ArgumentNames = nil
	p.SetArguments = func(arguments strictjson.Raw) { container.Set("arguments", string(arguments)) }
}

// GetArgumentsText returns the JSON text in the member "arguments". Some compatible servers send an object instead.
func GetArgumentsText(container *jsontree.Node) string {
	arguments := container.GetTyped("arguments", "a string or an object", '"', '{')
	if arguments.HasKind('{') {
		return string(arguments.Bytes())
	}
	return arguments.Text()
}

// EnsureID returns the string member name of call, after generating one if it is empty, as it is from some
// compatible servers. The id has nine letters or digits, which Mistral requires.
func EnsureID(call *jsontree.Node, name string) string {
	if call.GetString(name) == "" {
		call.Set(name, rand.Text()[:9])
	}
	return call.GetString(name)
}

// ReadArgumentsFromMembers uses the members names of container as the arguments.
func (p *Part) ReadArgumentsFromMembers(container *jsontree.Node, names ...string) {
	arguments := jsontree.NewObject()
	for _, name := range names {
		if value := container.Get(name); value != nil {
			arguments.Set(name, value)
		}
	}
	p.Arguments = arguments.Bytes()
	p.ArgumentNames = names
	p.SetArguments = func(arguments strictjson.Raw) {
		checked := jsontree.New(arguments)
		for _, name := range names {
			if value := checked.Get(name); value != nil {
				container.Set(name, value)
			}
		}
	}
}

// GetValidArguments returns the arguments of a denied call as they are sent back to the provider, which requires an
// object.
func (p *Part) GetValidArguments() strictjson.Raw {
	if _, err := strictjson.ParseObject(p.Arguments); err != nil {
		return strictjson.Raw("{}")
	}
	return p.Arguments
}

// GetAccumulatedField returns the concatenated deltas of field.
func (p *Part) GetAccumulatedField(field string) string {
	if p.Deltas[field] == nil {
		return ""
	}
	return p.Deltas[field].String()
}

// CheckCaller blocks a call for which a provider-run script waits, since such a call cannot be denied and retried.
func CheckCaller(call *jsontree.Node) error {
	if caller := call.GetObject("caller"); caller != nil && caller.GetString("type") != "direct" {
		return errors.New("a script at the provider called a tool")
	}
	return nil
}
