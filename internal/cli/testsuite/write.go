package testsuite

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/cli/yamlnode"
)

// serializedCase is a case of one tool call, with its fields in the conventional order.
type serializedCase struct {
	Name       string         `json:"name"`
	Now        time.Time      `json:"now,omitzero"`
	Session    string         `json:"session,omitempty"`
	Labels     []string       `json:"labels,omitempty"`
	User       map[string]any `json:"user,omitzero"`
	Unverified bool           `json:"unverified,omitempty"`
	Server     string         `json:"server"`
	Tool       string         `json:"tool"`
	Arguments  map[string]any `json:"arguments,omitempty"`
	Expect     struct {
		Verdict string `json:"verdict"`
		Reason  string `json:"reason,omitempty"`
	} `json:"expect"`
}

// Write writes cases of one tool call each, as a suite for each agent.
func Write(w io.Writer, cases []Case) error {
	byAgent := map[string][]serializedCase{}
	for _, c := range cases {
		step := c.Steps[0]
		serialized := serializedCase{
			Name:       c.Name,
			Now:        c.Start,
			Session:    step.Session,
			Labels:     step.Labels,
			User:       step.User,
			Unverified: step.Unverified,
			Server:     step.Call.Server,
			Tool:       step.Call.Name,
			Arguments:  step.Call.Arguments,
		}
		serialized.Expect.Verdict = step.Expect.Verdict
		serialized.Expect.Reason = string(step.Expect.Reason)
		byAgent[step.Agent] = append(byAgent[step.Agent], serialized)
	}
	for _, agent := range slices.Sorted(maps.Keys(byAgent)) {
		text, err := marshalSuite(agent, byAgent[agent])
		if err != nil {
			return err
		}
		if _, err := w.Write(append([]byte("---\n"), text...)); err != nil {
			return err
		}
	}
	return nil
}

// marshalSuite puts each field of a case on one line.
func marshalSuite(agent string, cases []serializedCase) ([]byte, error) {
	raw, err := json.Marshal(map[string]any{"agent": agent, "cases": cases})
	if err != nil {
		return nil, err
	}
	root := yamlnode.FromJSON(raw)
	for _, serialized := range root.Content[len(root.Content)-1].Content {
		for _, field := range serialized.Content {
			if field.Kind != yaml.ScalarNode {
				field.Style = yaml.FlowStyle
			}
		}
	}
	return yamlnode.Marshal(root)
}
