package policy

// Level is a step of deciding a call.
type Level int

// The levels, in the order in which a rule passes them.
const (
	// LevelUser is whether the role applies to the caller.
	LevelUser Level = iota
	// LevelTool is whether the rule covers the tool.
	LevelTool
	LevelAction
	// LevelArguments is whether the arguments are known and match the tool's schema.
	LevelArguments
	// LevelResource is the rule's arguments and when.
	LevelResource
	LevelGuardrail
	// LevelAllowed means that the rule passed every level.
	LevelAllowed
)

func (l Level) String() string {
	return [...]string{"user", "tool", "action", "arguments", "resource", "guardrail", "allowed"}[l]
}

// Explanation is a decision with a trace of its rules.
type Explanation struct {
	Decision
	// Rules has each rule that names the tool, by role name, permission name and position.
	Rules []RuleTrace
	// Allowing has the Rule of each of them that allowed.
	Allowing []string
}

// RuleTrace is the result of evaluating one rule.
type RuleTrace struct {
	// Rule is ROLE/PERMISSION/INDEX.
	Rule             string
	Role, Permission string
	// Index is -1 for a grant that is not one of the permission's rules.
	Index int
	// Level is the level at which the rule failed, or LevelAllowed.
	Level  Level
	Reason Reason
	// Detail is for the policy's author, never the model: it may quote claims and attributes.
	Detail string
}

// Explain decides a call as Decide does, and also returns a trace of each rule.
func (p *Policy) Explain(caller *Caller, call Call) Explanation {
	var explanation Explanation
	explanation.Decision = p.decide(caller, call, &explanation)
	return explanation
}

func (explanation *Explanation) addTrace(id string, binding roleBinding, index int, f *failure) {
	if explanation == nil {
		return
	}
	trace := RuleTrace{
		Rule:       id,
		Role:       binding.role.name,
		Permission: binding.permission.Name,
		Index:      index,
		Level:      LevelAllowed,
	}
	if f.isFailure() {
		trace.Level = f.level
		trace.Reason = f.reason
		trace.Detail = f.formatDetail()
	} else {
		explanation.Allowing = append(explanation.Allowing, id)
	}
	explanation.Rules = append(explanation.Rules, trace)
}
