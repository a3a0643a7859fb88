package console

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/cli/auditclient"
)

// matchesSearch reports whether each word of search occurs, in any case, in approval's names, explanation or complete
// arguments.
func matchesSearch(approval *auditclient.Approval, search string) bool {
	words := strings.Fields(strings.ToLower(search))
	if len(words) == 0 {
		return true
	}
	call := &approval.Call
	arguments := call.Arguments
	if root, isObject := parseArguments([]byte(arguments)); isObject {
		arguments = string(root.appendText(nil))
	}
	text := strings.ToLower(strings.Join(slices.Concat(call.Why.Labels, []string{
		approval.ID, approval.Namespace + "/" + call.ServiceAccount, approval.DecidedBy, approval.Reason,
		call.User, call.Session, call.Server + "/" + call.Tool, string(call.Action),
		call.Why.Rule, call.Why.Guardrail, call.Why.Message, arguments,
	}), "\n"))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
