package manifest

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strconv"

	yamlv3 "go.yaml.in/yaml/v3"
)

// float64Digits is the number of significant decimal digits that a float64 always preserves.
const float64Digits = 15

// restoreExactNumbers undoes the YAML-to-JSON conversion's rounding of numbers that fit neither a 64-bit
// integer nor a float64, so that YAML has the same value as the equivalent JSON.
func (d *document) restoreExactNumbers(root *yamlv3.Node, converted []byte) ([]byte, error) {
	numbers := appendNumbers(nil, root)
	literals := map[string]string{}
	for _, node := range numbers {
		if node.Tag == "!!float" && countSignificantDigits(node.Value) > float64Digits &&
			formatRounded(node) != node.Value {
			literals[formatRounded(node)] = node.Value
		}
	}
	if len(literals) == 0 {
		return converted, nil
	}
	for _, node := range numbers {
		if literal, ok := literals[formatRounded(node)]; ok && literal != node.Value {
			message := fmt.Sprintf("Kubernetes cannot tell %s from %s; write them with fewer digits, or as text",
				node.Value, literal)
			return nil, newPositionError(d.toFilePosition(node.Line), "", message)
		}
	}
	var exact bytes.Buffer
	decoder := jsontext.NewDecoder(bytes.NewReader(converted))
	encoder := jsontext.NewEncoder(&exact)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return exact.Bytes(), nil
		}
		if err == nil && token.Kind() == '0' && literals[token.String()] != "" {
			err = encoder.WriteValue(jsontext.Value(literals[token.String()]))
		} else if err == nil {
			err = encoder.WriteToken(token)
		}
		if err != nil {
			return nil, newPositionError(d.toFilePosition(1), "", err.Error())
		}
	}
}

func appendNumbers(numbers []*yamlv3.Node, node *yamlv3.Node) []*yamlv3.Node {
	if (node.Tag == "!!float" || node.Tag == "!!int") && json.Valid([]byte(node.Value)) {
		return append(numbers, node)
	}
	for _, child := range node.Content {
		numbers = appendNumbers(numbers, child)
	}
	return numbers
}

func countSignificantDigits(literal string) int {
	mantissa, _, _ := bytes.Cut(bytes.ToLower([]byte(literal)), []byte("e"))
	return len(bytes.Trim(bytes.ReplaceAll(mantissa, []byte("."), nil), "-0"))
}

// formatRounded returns a number as the YAML-to-JSON conversion writes it.
func formatRounded(node *yamlv3.Node) string {
	if node.Tag == "!!int" {
		return node.Value
	}
	value, _ := strconv.ParseFloat(node.Value, 64)
	text, _ := json.Marshal(value)
	return string(text)
}
