package matrix

import (
	"fmt"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

// Note says that one of an agent's objects expires, has expired, is not yet in force, or blocks some of its calls.
type Note struct {
	// Subject has no role.
	Subject Subject `json:"holder"`
	Text    string  `json:"text"`
}

func listNotes(agent *simulate.Agent) (notes []Note) {
	addNote := func(text string) {
		subject := Subject{Namespace: agent.ID.Namespace, ServiceAccount: agent.ID.ServiceAccount}
		notes = append(notes, Note{Subject: subject, Text: text})
	}
	objects := agent.ListOwnObjects()
	objects.Roles = slices.DeleteFunc(objects.Roles, func(role v1alpha1.AgentRole) bool {
		return policy.GetAgentRoleName(role.Name) != role.Name
	})
	now := objects.GetTime()
	for source, validity := range objects.ListValidities() {
		if description := validity.Describe(now); description != "" {
			addNote(source + " " + description)
		}
	}
	for _, guardrail := range objects.Guardrails {
		block := guardrail.Spec.Block
		if block != nil && guardrail.Spec.Contains(now) && (block.Agent == "" || block.Agent == agent.ID.String()) {
			kind, name := block.GetSubject()
			addNote(fmt.Sprintf("ToolGuardrail %q blocks the %s %s", guardrail.Name, kind, name))
		}
	}
	return notes
}

// describeExpiry returns the condition of a grant that needs all of validities, if one of them ends.
func describeExpiry(validities ...v1alpha1.Validity) []string {
	var expiryTimes []time.Time
	for _, validity := range validities {
		if validity.ExpiresAt != nil {
			expiryTimes = append(expiryTimes, validity.ExpiresAt.Time)
		}
	}
	if len(expiryTimes) == 0 {
		return nil
	}
	return []string{"until " + slices.MinFunc(expiryTimes, time.Time.Compare).UTC().Format(time.RFC3339)}
}
