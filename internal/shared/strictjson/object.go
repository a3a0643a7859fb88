// Package strictjson parses JSON so that it has only one interpretation: it rejects duplicate keys,
// invalid UTF-8 and trailing data, and keeps numbers exact.
package strictjson

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Raw is the text of one JSON value.
type Raw = jsontext.Value

// Member is one name and value of an Object.
type Member struct {
	Name  string
	Value Raw
}

// Object is a JSON object split one level deep. Members keep their order and their bytes, so what
// a caller does not edit is forwarded unchanged. Values share memory with the parsed input.
type Object []Member

// reader is a Scanner with a limit on the number of values.
type reader struct {
	*Scanner
	// remainingValues is how many more values may be split or decoded.
	remainingValues int
}

func newReader(data []byte) reader {
	return reader{Scanner: NewScanner(data), remainingValues: MaxValues}
}

func (r *reader) readRawValue() (Raw, error) {
	r.remainingValues--
	if r.remainingValues < 0 {
		return nil, errTooManyValues
	}
	return r.ReadRawValue()
}

func (r *reader) readOpeningToken(kind jsontext.Kind, kindName string) error {
	token, err := r.ReadToken()
	if errors.Is(err, io.EOF) || err == nil && token.Kind() != kind {
		return fmt.Errorf("expected a JSON %s", kindName)
	}
	return err
}

// readClosingToken reads the closing bracket, which must end the input.
func (r *reader) readClosingToken() error {
	if _, err := r.ReadToken(); err != nil {
		return err
	}
	return r.CheckEndOfInput()
}

// ParseObject validates all of data and splits its top level.
func ParseObject(data []byte) (Object, error) {
	object, _, err := ParseNested(data)
	return object, err
}

// ParseNested is ParseObject, and in the same pass splits the last member that has one of names
// and is an object. inner is nil if there is none.
func ParseNested(data []byte, names ...string) (outer, inner Object, err error) {
	r := newReader(data)
	defer r.Release()
	outer, inner, err = r.readMembers(names)
	if err == nil {
		err = r.CheckEndOfInput()
	}
	if err != nil {
		return nil, nil, err
	}
	return outer, inner, nil
}

func (r *reader) readMembers(nestedNames []string) (object, inner Object, err error) {
	if err := r.readOpeningToken('{', "object"); err != nil {
		return nil, nil, err
	}
	object = make(Object, 0, 4)
	for r.PeekKind() != '}' {
		token, err := r.ReadToken()
		if err != nil {
			return nil, nil, err
		}
		member := Member{Name: token.String()}
		afterName := int(r.InputOffset())
		if slices.Contains(nestedNames, member.Name) && r.PeekKind() == '{' {
			inner, _, err = r.readMembers(nil)
			end := int(r.InputOffset())
			member.Value = bytes.TrimLeft(r.data[afterName:end:end], ": \t\r\n")
		} else {
			member.Value, err = r.readRawValue()
		}
		if err != nil {
			return nil, nil, err
		}
		object = append(object, member)
	}
	_, err = r.ReadToken()
	return object, inner, err
}

// ParseArray validates all of data and splits its top level.
func ParseArray(data []byte) ([]Raw, error) {
	r := newReader(data)
	defer r.Release()
	if err := r.readOpeningToken('[', "array"); err != nil {
		return nil, err
	}
	var items []Raw
	for r.PeekKind() != ']' {
		value, err := r.readRawValue()
		if err != nil {
			return nil, err
		}
		items = append(items, value)
	}
	if err := r.readClosingToken(); err != nil {
		return nil, err
	}
	return items, nil
}

// RejectCaseVariants rejects a member that differs from one of names only in case. Many decoders, Go's among
// them, would read it as that name.
func (o Object) RejectCaseVariants(names ...string) error {
	for _, member := range o {
		for _, name := range names {
			if member.Name != name && strings.EqualFold(member.Name, name) {
				return fmt.Errorf("the key %q differs from %q only in case", member.Name, name)
			}
		}
	}
	return nil
}

// Get returns a member's value, or nil.
func (o Object) Get(name string) Raw {
	for i := range o {
		if o[i].Name == name {
			return o[i].Value
		}
	}
	return nil
}

// GetString returns a member's value if it is a string, and otherwise "".
func (o Object) GetString(name string) string {
	text, _ := Unquote(o.Get(name))
	return text
}

// Set replaces a member's value, or adds the member at the end.
func (o *Object) Set(name string, value Raw) {
	for i := range *o {
		if (*o)[i].Name == name {
			(*o)[i].Value = value
			return
		}
	}
	*o = append(*o, Member{Name: name, Value: value})
}

// Delete removes a member.
func (o *Object) Delete(name string) {
	*o = slices.DeleteFunc(*o, func(m Member) bool { return m.Name == name })
}

// Encode joins the members again.
func (o Object) Encode() Raw {
	size := 2
	for _, member := range o {
		size += len(member.Name) + len(member.Value) + 4
	}
	out := append(make([]byte, 0, size), '{')
	for i, member := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(AppendQuote(out, member.Name), ':'), member.Value...)
	}
	return append(out, '}')
}

// EncodeArray joins values into an array.
func EncodeArray(items []Raw) Raw {
	size := 2
	for _, item := range items {
		size += len(item) + 1
	}
	out := append(make([]byte, 0, size), '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item...)
	}
	return append(out, ']')
}

// IsAbsent reports whether a value is missing or null.
func IsAbsent(value Raw) bool { return len(value) == 0 || value.Kind() == 'n' }

// Quote returns text as a JSON string.
func Quote(text string) Raw { return AppendQuote(make([]byte, 0, len(text)+2), text) }

// AppendQuote appends text as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendQuote(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// Unquote returns the text of a validated JSON string, and false for any other value.
func Unquote(value Raw) (string, bool) {
	if len(value) < 2 || value[0] != '"' {
		return "", false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1]), true
	}
	text, err := jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
	return string(text), err == nil
}
