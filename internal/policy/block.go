package policy

import (
	"fmt"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// block is the spec.block of a guardrail.
type block struct {
	v1alpha1.Block
	guardrail string
}

func (b block) formatCause() string {
	kind, _ := b.GetSubject()
	return fmt.Sprintf("an administrator has blocked this %s, with the guardrail %q", kind, b.guardrail)
}

func checkBlock(spec *v1alpha1.Block, r *problemReport) {
	if _, subject := spec.GetSubject(); subject == "" || subject != spec.User+spec.Session+spec.Agent {
		r.addProblem(Invalid, "spec.block", "set exactly one of user, session and agent")
	}
	namespace, account, _ := strings.Cut(spec.Agent, "/")
	if spec.Agent != "" && (namespace == "" || account == "" || strings.ContainsAny(spec.Agent, "* ")) {
		r.addProblem(Invalid, "spec.block.agent", "%q is not NAMESPACE/SERVICEACCOUNT", spec.Agent)
	}
}

// applyAgentBlock makes g deny everything if it blocks agent.
func (g *guardrailSet) applyAgentBlock(agent Agent) {
	for _, b := range g.blocks {
		if b.Agent == agent.String() {
			g.denyAllReason = b.formatCause()
		}
	}
}

// findBlock returns the block that matches caller, which may be nil, or else nil. A block of a user matches both
// the verified user and the claimed one, since roles may use either.
func (p *Policy) findBlock(caller *Caller) *block {
	for i := range p.guardrails.blocks {
		switch b := &p.guardrails.blocks[i]; {
		case b.Agent != "":
			if b.Agent == p.agent.String() {
				return b
			}
		case caller == nil:
		case b.Session != "":
			if b.Session == caller.Session {
				return b
			}
		case hasSubject(caller.getVerifiedUser(), b.User) || p.trustsHeader && hasSubject(caller.Claimed, b.User):
			return b
		}
	}
	return nil
}

// hasSubject also matches a numeric sub, which an application may put in Remit-User.
func hasSubject(claims Claims, subject string) bool {
	return claims["sub"] != nil && fmt.Sprint(claims["sub"]) == subject
}

// DescribeBlock returns the message for a caller that a guardrail blocks, or "".
func (p *Policy) DescribeBlock(caller *Caller) string {
	if b := p.findBlock(caller); b != nil {
		return fmt.Sprintf("No call can run, because %s. Tell the user, and do not retry.", b.formatCause())
	}
	return ""
}
