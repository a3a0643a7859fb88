package strictjson

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
)

// EqualNumbers compares two JSON numbers exactly, in any notation.
func EqualNumbers(a, b json.Number) bool {
	if a == b {
		return true
	}
	x, okX := new(big.Rat).SetString(string(a))
	y, okY := new(big.Rat).SetString(string(b))
	return okX && okY && x.Cmp(y) == 0
}

// EqualValues compares JSON values semantically: 1 equals 1.0, and never "1".
func EqualValues(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		b, ok := b.(json.Number)
		return ok && EqualNumbers(a, b)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, EqualValues)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, EqualValues)
	}
	return a == b
}
