package store

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// The gateway acts for an agent under a ServiceAccount name with gatewaySuffix, which no real one can have. Counters,
// leases, holds, labels and spools are keyed by that name, so a sidecar's token accesses none of them. Records are
// stored under the agent's real name, and are distinguished by the prefix of their call IDs.
const gatewaySuffix = "@gateway"

// forgedCallPrefix is prepended to a sidecar's call ID that looks like one of the gateway's.
const forgedCallPrefix = "sidecar-"

// ForGateway returns the state that the gateway keeps for the agent of a.
func (a *Agent) ForGateway() *Agent {
	agent := *a
	agent.agent.ServiceAccount += gatewaySuffix
	return &agent
}

func (a *Agent) isGateway() bool { return strings.HasSuffix(a.agent.ServiceAccount, gatewaySuffix) }

// getRecordAgent returns the agent that a's records name.
func (a *Agent) getRecordAgent() string { return strings.TrimSuffix(a.agent.String(), gatewaySuffix) }

// getRecordCallID returns the ID under which a's records of call are stored.
func (a *Agent) getRecordCallID(call string) string {
	if strings.HasPrefix(call, gatewayapi.CallIDPrefix) && !a.isGateway() {
		return forgedCallPrefix + call
	}
	return call
}

// getNamespaceKey returns the key of the state that a shares with the other agents of its namespace.
func (a *Agent) getNamespaceKey() string {
	if a.isGateway() {
		return a.agent.Namespace + gatewaySuffix
	}
	return a.agent.Namespace
}

func (a *Agent) getHoldIDPrefix() string {
	if a.isGateway() {
		return gatewayapi.HoldIDPrefix
	}
	return "hold-"
}

// getSpoolAgent returns the name under which the process that decided call, a call of agent, uploads its spool.
func getSpoolAgent(agent, call string) string {
	if strings.HasPrefix(call, gatewayapi.CallIDPrefix) {
		return agent + gatewaySuffix
	}
	return agent
}

// GetAgent returns the agent whose call is held.
func (h *Hold) GetAgent() policy.Agent {
	agent := h.Agent
	agent.ServiceAccount = strings.TrimSuffix(agent.ServiceAccount, gatewaySuffix)
	return agent
}

// computeExportKey returns the key of the labels that the gateway's calls have added to session. A sidecar reads
// them too. The key has no user, because the gateway and the sidecar may identify the same user differently.
func (a *Agent) computeExportKey(session string) string {
	return computeDigest(gatewaySuffix, a.getRecordAgent(), session)
}

// addExportedLabels returns the sorted union of a sidecar's labels and those that the gateway has exported.
func (a *Agent) addExportedLabels(state stateTxn, scope ledgerapi.Scope, labels []string) []string {
	if a.isGateway() {
		return labels
	}
	exported, _ := state.getLabels(a.computeExportKey(scope.Session))
	if len(exported) == 0 {
		return labels
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(labels, exported))))
}
