package strictjson

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Limits on what Decode accepts. Two bytes of JSON can allocate 100 bytes, and exact arithmetic
// on a number such as 1e999999999 would not finish.
const (
	MaxDepth        = 128
	MaxValues       = 250_000
	maxNumberLength = 400
	maxExponent     = 400
)

var errTooManyValues = fmt.Errorf("JSON has more than %d values", MaxValues)

// Decode parses data into map[string]any, []any, string, json.Number, bool and nil.
func Decode(data []byte) (any, error) { return decodeWithLimit(data, MaxValues) }

// DecodeDocument is Decode with no limit on the number of values, for a file that a user has chosen.
func DecodeDocument(data []byte) (any, error) { return decodeWithLimit(data, math.MaxInt) }

func decodeWithLimit(data []byte, maxValues int) (any, error) {
	r := newReader(data)
	defer r.Release()
	r.remainingValues = maxValues
	value, err := r.decodeValue()
	if errors.Is(err, io.EOF) {
		err = errors.New("expected a JSON value")
	}
	if err == nil {
		err = r.CheckEndOfInput()
	}
	if err != nil {
		return nil, err
	}
	return value, nil
}

// DecodeObject is Decode for an object. Empty input and null give an empty map.
func DecodeObject(data []byte) (map[string]any, error) {
	if len(data) == 0 {
		return map[string]any{}, nil
	}
	value, err := Decode(data)
	if err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case nil:
		return map[string]any{}, nil
	case map[string]any:
		return value, nil
	}
	return nil, errors.New("expected a JSON object")
}

func (r *reader) decodeValue() (any, error) {
	token, err := r.ReadToken()
	if err != nil {
		return nil, err
	}
	r.remainingValues--
	if r.remainingValues < 0 {
		return nil, errTooManyValues
	}
	if r.StackDepth() > MaxDepth {
		return nil, fmt.Errorf("JSON is nested more than %d levels deep", MaxDepth)
	}
	switch token.Kind() {
	case '"':
		return token.String(), nil
	case '0':
		return parseNumber(token.String())
	case 't', 'f':
		return token.Bool(), nil
	case '[':
		return r.decodeItems()
	case '{':
		return r.decodeMembers()
	}
	return nil, nil
}

func (r *reader) decodeItems() (any, error) {
	items := []any{}
	for r.PeekKind() != ']' {
		item, err := r.decodeValue()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := r.ReadToken()
	return items, err
}

func (r *reader) decodeMembers() (any, error) {
	members := map[string]any{}
	for r.PeekKind() != '}' {
		token, err := r.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if members[name], err = r.decodeValue(); err != nil {
			return nil, err
		}
	}
	_, err := r.ReadToken()
	return members, err
}

func parseNumber(text string) (any, error) {
	if len(text) > maxNumberLength {
		return nil, fmt.Errorf("a number is longer than %d characters", maxNumberLength)
	}
	if index := strings.IndexAny(text, "eE"); index >= 0 {
		exponent, err := strconv.Atoi(text[index+1:])
		if err != nil || exponent > maxExponent || exponent < -maxExponent {
			return nil, fmt.Errorf("the exponent of %s is beyond ±%d", text, maxExponent)
		}
	}
	return json.Number(text), nil
}

// Encode writes a value of the types that Decode returns, with sorted keys and no white space.
// Numbers keep their literal text, because a server may distinguish 1 from 1.0.
func Encode(value any) Raw { return Append(make([]byte, 0, 128), value) }

// Append is Encode into dst. It panics on a type that Decode does not return.
func Append(dst []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		return append(dst, "null"...)
	case string:
		return AppendQuote(dst, value)
	case json.Number:
		return append(dst, value...)
	case bool:
		return strconv.AppendBool(dst, value)
	case []any:
		dst = append(dst, '[')
		for i, item := range value {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = Append(dst, item)
		}
		return append(dst, ']')
	case map[string]any:
		names := make([]string, 0, 8)
		for name := range value {
			names = append(names, name)
		}
		slices.Sort(names)
		dst = append(dst, '{')
		for i, name := range names {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = Append(append(AppendQuote(dst, name), ':'), value[name])
		}
		return append(dst, '}')
	}
	panic(fmt.Sprintf("strictjson: cannot encode a %T", value))
}

// ComputeDigest returns "sha256:" and the hex hash of data.
func ComputeDigest(data []byte) string {
	sum := sha256.Sum256(data)
	return FormatDigest(sum[:])
}

// FormatDigest formats a SHA-256 sum as ComputeDigest does.
func FormatDigest(sum []byte) string {
	return string(hex.AppendEncode(append(make([]byte, 0, 71), "sha256:"...), sum))
}
