package testsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// Result is the result of one case.
type Result struct {
	Name   string `json:"name"`
	File   string `json:"file"`
	Line   int    `json:"line"`
	Passed bool   `json:"passed"`
	// Failures are those of the first step that failed.
	Failures []string `json:"failures,omitempty"`
}

// Runner runs cases against one policy, and records the rules that they reach.
type Runner struct {
	set       *manifest.Set
	namespace string
	policies  *simulate.Policies
	// agents is keyed by the agent name in the cases.
	agents  map[string]policy.Agent
	reached map[ruleID]bool
}

// NewRunner returns a runner. An agent that is named without a namespace is in the given one.
func NewRunner(set *manifest.Set, namespace string) *Runner {
	return &Runner{
		set:       set,
		namespace: namespace,
		policies:  simulate.New(set.BuildIndex()),
		agents:    map[string]policy.Agent{},
		reached:   map[ruleID]bool{},
	}
}

// caseRun is the state of one case.
type caseRun struct {
	*Runner
	ledger *simulate.Ledger
	// resolveHold approves or denies the latest held call.
	resolveHold func(approve bool) error
}

// Run runs a case up to its first failing step.
func (r *Runner) Run(ctx context.Context, c *Case) Result {
	result := Result{Name: c.Name, File: c.File, Line: c.Line}
	s := &caseRun{Runner: r}
	var err error
	if s.ledger, err = simulate.NewLedger(ctx, c.Start); err != nil {
		result.Failures = []string{err.Error()}
	}
	for i := 0; i < len(c.Steps) && result.Failures == nil; i++ {
		step := &c.Steps[i]
		for repetition := 1; repetition <= step.Repeat && result.Failures == nil; repetition++ {
			failures, err := s.runStep(ctx, step)
			if err != nil {
				failures = []string{err.Error()}
			}
			for _, failure := range failures {
				result.Failures = append(result.Failures, formatStepPrefix(c, i, repetition)+failure)
			}
		}
	}
	result.Passed = result.Failures == nil
	return result
}

func formatStepPrefix(c *Case, index, repetition int) (prefix string) {
	step := &c.Steps[index]
	if len(c.Steps) > 1 {
		prefix = fmt.Sprintf("step %d (line %d): ", index+1, step.Line)
	}
	if step.Repeat > 1 {
		prefix += fmt.Sprintf("call %d of %d: ", repetition, step.Repeat)
	}
	return prefix
}

func (s *caseRun) runStep(ctx context.Context, step *Step) (failures []string, err error) {
	switch {
	case step.Wait > 0:
		s.ledger.Now = s.ledger.Now.Add(step.Wait)
		return nil, nil
	case step.Confirm != "" && s.resolveHold == nil:
		return nil, errors.New("no call is held, so there is nothing to confirm")
	case step.Confirm != "":
		return nil, s.resolveHold(step.Confirm == Approve)
	}
	actual, err := s.evaluateCall(ctx, step)
	if err != nil {
		return nil, err
	}
	return actual.listMismatches(step), nil
}

func (r *Runner) resolveAgent(name string, now time.Time) (*simulate.Agent, error) {
	if _, known := r.agents[name]; !known {
		id, err := simulate.ResolveAgent(name, r.namespace, r.set.Roles)
		if err != nil {
			return nil, err
		}
		r.agents[name] = id
	}
	return r.policies.GetAgentAt(r.agents[name], now), nil
}

func (s *caseRun) evaluateCall(ctx context.Context, step *Step) (*outcome, error) {
	agent, err := s.resolveAgent(step.Agent, s.ledger.Now)
	if err != nil {
		return nil, err
	}
	call := step.Call
	if call.Server, err = agent.ResolveServer(call); err != nil {
		return nil, err
	}
	agentLedger := s.ledger.ForAgent(agent.ID)
	scope := simulate.NewScope(step.User, step.Session)
	if len(step.Labels) > 0 {
		if err := agentLedger.AddLabels(ctx, scope, step.Labels); err != nil {
			return nil, err
		}
	}
	caller := agent.NewCaller(step.User, !step.Unverified)
	caller.Session = step.Session
	caller.Now = s.ledger.Now
	if caller.Labels, err = agentLedger.Labels(ctx, scope); err != nil {
		return nil, err
	}
	actual := &outcome{Explanation: agent.Explain(caller, call), verdict: audit.Deny}
	s.recordReachedRules(agent.ID.Namespace, &actual.Explanation)
	if actual.Allowed {
		if err := s.admitCall(ctx, agent, scope, call, actual); err != nil {
			return nil, err
		}
	}
	if actual.verdict == audit.Allow {
		charge := ledgerapi.Charge{Counters: actual.Counters, Tokens: step.Tokens}
		if err := agentLedger.Charge(ctx, charge); err != nil {
			return nil, err
		}
	}
	if step.Expect.Labels != nil {
		actual.labels, err = agentLedger.Labels(ctx, scope)
	}
	return actual, err
}

// admitCall submits an allowed call to the ledger, which confirms, counts and labels it.
func (s *caseRun) admitCall(
	ctx context.Context, agent *simulate.Agent, scope ledgerapi.Scope, call policy.Call, actual *outcome,
) error {
	denial, err := s.ledger.Admit(ctx, agent, scope, call, actual.Decision)
	if err != nil {
		return err
	}
	if denial == nil {
		actual.verdict = audit.Allow
		return nil
	}
	actual.Reason = denial.Reason
	actual.Message = denial.Message
	if denial.Reason == policy.ConfirmationRequired {
		actual.verdict = audit.Hold
		actual.Message = cmp.Or(actual.ConfirmMessage, actual.Message)
		s.resolveHold = func(approve bool) error {
			if actual.Confirm == v1alpha1.ConfirmUser {
				return s.ledger.ForAgent(agent.ID).ResolveHold(ctx, scope, denial.Confirmation, approve, "")
			}
			return s.ledger.Approvals.Resolve(ctx, agent.ID.Namespace, denial.Confirmation,
				store.Answer{Approve: approve, User: "approver"})
		}
	}
	return nil
}
