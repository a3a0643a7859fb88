package testsuite

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// outcome is a policy decision combined with the ledger's admission decision.
type outcome struct {
	policy.Explanation
	verdict string
	labels  []string
}

// listMismatches describes each difference between the outcome and step.Expect.
func (o *outcome) listMismatches(step *Step) (mismatches []string) {
	expected := step.Expect
	if o.verdict != expected.Verdict {
		return o.describeVerdictMismatch(expected.Verdict)
	}
	addMismatch := func(subject string, actual, expected any) {
		mismatches = append(mismatches, fmt.Sprintf("%s: got %v, want %v", subject, actual, expected))
	}
	if expected.Reason != "" && o.Reason != expected.Reason {
		addMismatch("reason", fmt.Sprintf("%s (%s)", cmp.Or(o.Reason, "none"), o.Message), expected.Reason)
	}
	if !strings.Contains(o.Message, expected.Message) {
		mismatches = append(mismatches, fmt.Sprintf("message: %q does not contain %q", o.Message, expected.Message))
	}
	if expected.Rule != "" && o.Rule != expected.Rule {
		addMismatch("rule", cmp.Or(o.Rule, "none"), expected.Rule)
	}
	if expected.Confirm != "" && o.Confirm != expected.Confirm {
		addMismatch("confirm", cmp.Or(o.Confirm, "none"), expected.Confirm)
	}
	if expected.Labels != nil && !slices.Equal(o.labels, expected.Labels) {
		addMismatch("labels", o.labels, expected.Labels)
	}
	if expected.Arguments != nil {
		actualJSON := strictjson.Encode(o.Arguments)
		expectedJSON := strictjson.Encode(expected.Arguments)
		if !o.Allowed {
			addMismatch("arguments", "none, as the call is refused", expectedJSON)
		} else if !bytes.Equal(actualJSON, expectedJSON) {
			addMismatch("arguments", actualJSON, expectedJSON)
		}
	}
	if expected.Result != nil {
		expectedJSON := strictjson.Encode(expected.Result)
		if actualJSON, err := o.redactResult(step.Result); err != nil {
			addMismatch("result", err, expectedJSON)
		} else if !bytes.Equal(actualJSON, expectedJSON) {
			addMismatch("result", actualJSON, expectedJSON)
		}
	}
	return mismatches
}

func (o *outcome) describeVerdictMismatch(expected string) []string {
	detail := fmt.Sprintf("%s: %s", o.Reason, o.Message)
	switch o.verdict {
	case audit.Allow:
		detail = "by rule " + o.Rule
	case audit.Hold:
		detail = fmt.Sprintf("rule %s, confirm: %s", o.Rule, o.Confirm)
	}
	lines := []string{fmt.Sprintf("got %s (%s), want %s", o.verdict, detail, expected)}
	for _, trace := range o.Rules {
		if !o.Allowed {
			lines = append(lines,
				fmt.Sprintf("rule %s stops at the %s level: %s", trace.Rule, trace.Level, trace.Detail))
		}
	}
	return lines
}

func (o *outcome) redactResult(result any) (strictjson.Raw, error) {
	switch {
	case o.verdict != audit.Allow:
		return nil, fmt.Errorf("none, as the verdict is %s", o.verdict)
	case o.Redactor == nil:
		return strictjson.Encode(result), nil
	}
	masked, err := o.Redactor.RedactJSON(strictjson.Encode(result))
	if err != nil {
		return nil, err
	}
	value, err := strictjson.Decode(masked)
	return strictjson.Encode(value), err
}
