package testsuite

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// maxRepeat bounds the calls of one step.
const maxRepeat = 100_000

// defaultStart is fixed, so that a suite's result does not depend on when it runs. It is a Monday.
var defaultStart = time.Date(2026, time.January, 5, 12, 0, 0, 0, time.UTC)

var (
	callerFields = []string{"agent", "server", "user", "unverified", "session", "labels"}
	stepFields   = []string{
		"tool", "resource", "prompt", "feature", "model", "endpoint",
		"arguments", "result", "repeat", "tokens", "expect", "wait", "confirm",
	}
	denialReasons = []policy.Reason{
		policy.Unauthenticated,
		policy.ToolNotAllowed,
		policy.ActionNotAllowed,
		policy.InvalidArguments,
		policy.ResourceNotAllowed,
		policy.GuardrailDenied,
		policy.RateLimited,
		policy.ConfirmationRequired,
		policy.ConfirmationDenied,
	}
)

var (
	casesKey  = regexp.MustCompile(`(?m)^cases\s*:|"cases"\s*:`)
	expectKey = regexp.MustCompile(`\bexpect"?\s*:`)
	kindKey   = regexp.MustCompile(`(?m)^apiVersion\s*:|apiVersion\W+toolremit`)
)

// IsSuiteFile reports whether file looks like a suite, without parsing it. Either "cases" or "expect" is enough,
// so that a typo in the other key causes an error and does not hide the suite.
func IsSuiteFile(file manifest.File) bool {
	if !casesKey.Match(file.Data) && !expectKey.Match(file.Data) {
		return false
	}
	return !bytes.Contains(file.Data, []byte("apiVersion")) || !kindKey.Match(file.Data)
}

// Parse parses the suites of file, one per YAML document. Its error is manifest.Errors.
func Parse(file manifest.File) ([]*Suite, error) {
	r := &suiteParser{file: file.Name, remainingNodes: maxExpansion + 4*len(file.Data)}
	var suites []*Suite
	for decoder := yaml.NewDecoder(bytes.NewReader(file.Data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, manifest.NewSyntaxError(manifest.Position{File: file.Name, Line: 1}, file.Data, err)
		}
		root := document.Content[0]
		if slices.ContainsFunc(root.Content, func(key *yaml.Node) bool { return key.Value == "apiVersion" }) {
			r.addError(root, "the file is a manifest, not a suite; give a policy with -f")
			return nil, r.errors
		}
		if root.Tag != "!!null" {
			suites = append(suites, r.parseSuite(root))
		}
	}
	if len(suites) == 0 {
		r.addError(&yaml.Node{Line: 1}, "the suite has no cases")
	}
	if len(r.errors) > 0 {
		// An error in an anchor is reported once for each alias.
		return nil, slices.Compact(r.errors)
	}
	return suites, nil
}

func (r *suiteParser) parseSuite(node *yaml.Node) *Suite {
	suite := &Suite{File: r.file}
	defaults := Step{Session: "session-1"}
	start := defaultStart
	var cases []*yaml.Node
	for key, value := range r.iterateMembers(node, "a suite") {
		switch key.Value {
		case "policy":
			suite.Policy = r.parseStrings(value, "policy")
		case "now":
			start = r.parseTime(value)
		case "cases":
			cases = r.parseList(value, "cases")
		case "anchors":
			// This key only defines values that cases refer to by alias.
		default:
			if !r.parseCallerField(&defaults, key, value) {
				r.addUnknownFieldError(key, "a suite", callerFields, []string{"policy", "now", "cases", "anchors"})
			}
		}
	}
	if len(cases) == 0 {
		r.addError(node, "the suite has no cases")
	}
	suite.Cases = make([]Case, len(cases))
	for i, item := range cases {
		suite.Cases[i] = r.parseCase(item, defaults, start)
	}
	agent := defaults.Agent
	if agent == "" && len(cases) > 0 && len(suite.Cases[0].Steps) > 0 {
		agent = suite.Cases[0].Steps[0].Agent
	}
	if namespace, _, found := strings.Cut(agent, "/"); found {
		suite.Namespace = namespace
	}
	return suite
}

func (r *suiteParser) parseCase(node *yaml.Node, step Step, start time.Time) Case {
	c := Case{Position: r.getPosition(node), Start: start}
	var steps *yaml.Node
	hasCall := false
	errorCount := len(r.errors)
	for key, value := range r.iterateMembers(node, "a case") {
		switch {
		case key.Value == "name":
			c.Name = r.parseString(value, "name")
		case key.Value == "now":
			c.Start = r.parseTime(value)
		case key.Value == "steps":
			steps = value
		case r.parseCallerField(&step, key, value):
		case r.parseStepField(&step, key, value):
			hasCall = true
		default:
			r.addUnknownFieldError(key, "a case", callerFields, stepFields, []string{"name", "now", "steps"})
		}
	}
	switch {
	case len(r.errors) > errorCount:
	case steps == nil:
		c.Steps = []Step{r.finalizeStep(node, step)}
	case hasCall:
		r.addError(node, "a case has one call or steps, not both")
	default:
		for _, item := range r.parseList(steps, "steps") {
			c.Steps = append(c.Steps, r.parseStep(item, step))
		}
	}
	if len(r.errors) == errorCount && !slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Expect != nil }) {
		r.addError(node, "the case makes no call")
	}
	if c.Name == "" {
		c.Name = "line " + strconv.Itoa(c.Line)
	}
	return c
}

func (r *suiteParser) parseStep(node *yaml.Node, step Step) Step {
	errorCount := len(r.errors)
	for key, value := range r.iterateMembers(node, "a step") {
		if !r.parseCallerField(&step, key, value) && !r.parseStepField(&step, key, value) {
			r.addUnknownFieldError(key, "a step", callerFields, stepFields)
		}
	}
	if len(r.errors) > errorCount {
		return step
	}
	return r.finalizeStep(node, step)
}

// finalizeStep sets the step's line and default repeat count, and checks that its fields are consistent.
func (r *suiteParser) finalizeStep(node *yaml.Node, step Step) Step {
	isCall := step.Call.Name != "" || step.Expect != nil || step.Call.Arguments != nil || step.Repeat != 0 ||
		step.Result != nil
	step.Line = node.Line
	step.Repeat = max(step.Repeat, 1)
	switch {
	case isCall && (step.Wait != 0 || step.Confirm != ""), step.Wait != 0 && step.Confirm != "":
		r.addError(node, "a call, wait and confirm each need a step of their own")
	case step.Tokens != 0 && step.Call.Kind != policy.KindModel:
		r.addError(node, "tokens is the usage of a call to a model, so it needs model")
	case step.Wait != 0 || step.Confirm != "":
	case step.Call.Name == "":
		r.addError(node, "tool is required")
	case step.Expect == nil:
		r.addError(node, "expect is required")
	case step.Expect.Result != nil && step.Result == nil:
		r.addError(node, "expect.result needs the tool's result beside expect")
	}
	return step
}

func (r *suiteParser) parseCallerField(step *Step, key, value *yaml.Node) bool {
	switch key.Value {
	case "agent":
		step.Agent = r.parseString(value, "agent")
	case "server":
		step.Call.Server = r.parseString(value, "server")
	case "user":
		step.User = r.parseObject(value, "user")
	case "unverified":
		if r.resolveAlias(value).Decode(&step.Unverified) != nil {
			r.addError(value, "unverified must be true or false")
		}
	case "session":
		step.Session = r.parseString(value, "session")
	case "labels":
		step.Labels = r.parseStrings(value, "labels")
	default:
		return false
	}
	return true
}

func (r *suiteParser) parseStepField(step *Step, key, value *yaml.Node) bool {
	var err error
	switch key.Value {
	case "arguments":
		step.Call.Arguments = r.parseObject(value, "arguments")
	case "result":
		step.Result = r.parseValue(value)
	case "expect":
		step.Expect = r.parseExpect(value)
	case "confirm":
		step.Confirm = parseEnum(r, value, "confirm", Approve, Deny)
	case "repeat":
		step.Repeat, err = strconv.Atoi(r.parseString(value, "repeat"))
		if err != nil || step.Repeat < 1 || step.Repeat > maxRepeat {
			r.addError(value, "repeat must be a whole number from 1 to %d", maxRepeat)
		}
	case "tokens":
		step.Tokens, err = strconv.Atoi(r.parseString(value, "tokens"))
		if err != nil || step.Tokens < 1 {
			r.addError(value, "tokens must be a positive whole number")
		}
	case "wait":
		step.Wait, err = time.ParseDuration(r.parseString(value, "wait"))
		if err != nil || step.Wait <= 0 {
			r.addError(value, "wait must be a positive duration, such as 90s or 2h")
		}
	default:
		kind, ok := simulate.KindsByName[key.Value]
		if !ok {
			return false
		}
		if step.Call.Name != "" {
			r.addError(key, "set only one of tool, resource, prompt, feature, model and endpoint")
		}
		step.Call.Kind = kind
		step.Call.Name = r.parseString(value, key.Value)
	}
	return true
}

func (r *suiteParser) parseExpect(node *yaml.Node) *Expect {
	parseVerdict := func(node *yaml.Node) string {
		return parseEnum(r, node, "verdict", audit.Allow, audit.Deny, audit.Hold)
	}
	if r.resolveAlias(node).Kind == yaml.ScalarNode {
		return &Expect{Verdict: parseVerdict(node)}
	}
	expect := new(Expect)
	errorCount := len(r.errors)
	for key, value := range r.iterateMembers(node, "expect") {
		switch key.Value {
		case "verdict":
			expect.Verdict = parseVerdict(value)
		case "reason":
			expect.Reason = parseEnum(r, value, "reason", denialReasons...)
		case "message":
			expect.Message = r.parseString(value, "message")
		case "rule":
			expect.Rule = r.parseString(value, "rule")
		case "confirm":
			expect.Confirm = parseEnum(r, value, "confirm", v1alpha1.ConfirmNone, v1alpha1.ConfirmUser,
				v1alpha1.ConfirmApprover)
		case "arguments":
			expect.Arguments = r.parseObject(value, "arguments")
			if expect.Arguments == nil {
				expect.Arguments = map[string]any{}
			}
		case "labels":
			expect.Labels = r.parseStrings(value, "labels")
			slices.Sort(expect.Labels)
		case "result":
			expect.Result = r.parseValue(value)
			if expect.Result == nil {
				r.addError(value, "result has no value")
			}
		default:
			r.addUnknownFieldError(key, "expect", []string{
				"verdict", "reason", "message", "rule", "confirm", "arguments", "labels", "result",
			})
		}
	}
	if expect.Verdict == "" && len(r.errors) == errorCount {
		r.addError(node, "expect needs a verdict: allow, deny or hold")
	}
	return expect
}

func (r *suiteParser) parseTime(node *yaml.Node) time.Time {
	parsed, err := time.Parse(time.RFC3339, r.parseString(node, "now"))
	if err != nil {
		r.addError(node, "now must be a time with its zone, such as 2026-01-05T12:00:00Z")
	}
	return parsed
}
