package policy

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// jsonAdapter converts JSON values to CEL values without rounding a number.
type jsonAdapter struct{}

func (a jsonAdapter) NativeToValue(value any) ref.Val {
	switch value := value.(type) {
	case json.Number:
		return convertNumber(value)
	case map[string]any:
		return types.NewStringInterfaceMap(a, value)
	case []any:
		return types.NewList(a, value)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// convertNumber converts an integer in any notation to an int, and any other number to a double.
func convertNumber(number json.Number) ref.Val {
	if integer, err := number.Int64(); err == nil {
		return types.Int(integer)
	}
	exact, ok := new(big.Rat).SetString(string(number))
	switch {
	case ok && exact.IsInt() && exact.Num().IsInt64():
		return types.Int(exact.Num().Int64())
	case ok && exact.IsInt() && exact.Num().IsUint64():
		return types.Uint(exact.Num().Uint64())
	}
	if double, err := number.Float64(); err == nil && strictjson.EqualNumbers(number, formatDouble(double)) {
		return types.Double(double)
	}
	// An error value would only compare unequal inside a list or map. This is how CEL itself ends an
	// evaluation; Eval returns it as an error.
	panic(interpreter.EvalCancelledError{Message: "a number has more digits than a condition can compare"})
}

func formatDouble(double float64) json.Number {
	return json.Number(strconv.FormatFloat(double, 'f', -1, 64))
}

func convertToJSON(value ref.Val) (any, error) {
	switch value := value.(type) {
	case types.String:
		return string(value), nil
	case types.Bool:
		return bool(value), nil
	case types.Null:
		return nil, nil
	case types.Int:
		return json.Number(strconv.FormatInt(int64(value), 10)), nil
	case types.Uint:
		return json.Number(strconv.FormatUint(uint64(value), 10)), nil
	case types.Double:
		if !math.IsNaN(float64(value)) && !math.IsInf(float64(value), 0) {
			return formatDouble(float64(value)), nil
		}
	case traits.Iterable:
		return convertContainerToJSON(value)
	}
	return nil, fmt.Errorf("a value of type %s cannot be written as JSON", value.Type().TypeName())
}

func convertContainerToJSON(container traits.Iterable) (result any, err error) {
	// Members are converted only when they are read, which may be after Eval has returned.
	defer func() {
		if cause := recover(); cause != nil {
			result = nil
			err = fmt.Errorf("%v", cause)
		}
	}()
	members, isMap := container.(traits.Mapper)
	items := []any{}
	object := map[string]any{}
	for it := container.Iterator(); err == nil && it.HasNext() == types.True; {
		next := it.Next()
		if !isMap {
			var item any
			item, err = convertToJSON(next)
			items = append(items, item)
		} else if key, ok := next.(types.String); ok {
			object[string(key)], err = convertToJSON(members.Get(next))
		} else {
			err = fmt.Errorf("a key of type %s cannot be written as JSON", next.Type().TypeName())
		}
	}
	if isMap {
		return object, err
	}
	return items, err
}
