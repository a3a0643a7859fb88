package feed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// Report is the state of one replica's sidecars, keyed by namespace.
type Report map[string]NamespaceReport

// NamespaceReport holds sorted lists, so that equal reports are deeply equal.
type NamespaceReport struct {
	// Streams has the open streams, by ServiceAccount.
	Streams map[string][]StreamReport `json:"streams"`
	// Changed has the pinned tools that differ from their digest, by server.
	Changed map[string][]string `json:"changed"`
	// Uncataloged has the tools that were removed from model requests because no catalog had them, by server.
	Uncataloged map[string][]string `json:"uncataloged,omitempty"`
}

// StreamReport is the state that a sidecar has reported on one stream.
type StreamReport struct {
	Pod types.UID `json:"pod"`
	// PolicyHash identifies the policy that the sidecar enforces. It is empty until the sidecar has confirmed
	// the replica's current version. The leader compares it with its own, because a replica may be behind.
	PolicyHash string `json:"policyHash,omitempty"`
	// Outdated is true if the sidecar is too old for its policy, and was sent a stricter one.
	Outdated    bool   `json:"outdated,omitempty"`
	LedgerError string `json:"ledgerError,omitempty"`
}

// SidecarState is one pod's state, merged from the reports of all replicas. The zero value is a pod with no stream.
type SidecarState struct {
	Enforcing, Outdated bool
	LedgerError         string
}

// hashInputVersion shortens the result of Hub.computeInputVersion for a Report.
func hashInputVersion(inputVersion string) string {
	hash := sha256.Sum256([]byte(inputVersion))
	return hex.EncodeToString(hash[:16])
}

// GetSidecarStates returns the states of an agent's pods. index is the result of Hub.ReadIndex.
func (a *SidecarStatusAggregator) GetSidecarStates(
	ctx context.Context, index *snapshot.Index, agent policy.Agent,
) map[types.UID]SidecarState {
	streams := mergeReports(a, agent.Namespace, func(report NamespaceReport) []StreamReport {
		return report.Streams[agent.ServiceAccount]
	})
	if len(streams) == 0 {
		return nil
	}
	expectedHash := hashInputVersion(
		a.Hub.computeInputVersion(ctx, agent, index.ForServiceAccount(agent.ServiceAccount), time.Now()),
	)
	states := map[types.UID]SidecarState{}
	for stream := range streams {
		state := states[stream.Pod]
		states[stream.Pod] = SidecarState{
			Enforcing:   state.Enforcing || stream.PolicyHash == expectedHash,
			Outdated:    state.Outdated || stream.Outdated,
			LedgerError: max(state.LedgerError, stream.LedgerError),
		}
	}
	return states
}

func (h *Hub) buildReport() Report {
	report := Report{}
	h.mu.Lock()
	for name, namespace := range h.namespaces {
		namespaceReport := NamespaceReport{Streams: map[string][]StreamReport{}, Changed: map[string][]string{}}
		var uncatalogedTools []feedapi.Tool
		for serviceAccount, agent := range namespace.agents {
			current := agent.snapshot.Load()
			for session := range agent.sessions {
				stream := session.buildReport(current)
				namespaceReport.Streams[serviceAccount] = append(namespaceReport.Streams[serviceAccount], stream)
				uncatalogedTools = append(uncatalogedTools, session.uncatalogedTools...)
				for tool := range session.changedTools {
					namespaceReport.Changed[tool.Server] = append(namespaceReport.Changed[tool.Server], tool.Name)
				}
			}
		}
		namespaceReport.Uncataloged = groupUncatalogedTools(uncatalogedTools)
		report[name] = namespaceReport
	}
	h.mu.Unlock()
	for _, namespaceReport := range report {
		for _, streams := range namespaceReport.Streams {
			slices.SortFunc(streams, func(a, b StreamReport) int {
				return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.PolicyHash, b.PolicyHash))
			})
		}
		for server, tools := range namespaceReport.Changed {
			slices.Sort(tools)
			namespaceReport.Changed[server] = slices.Compact(tools)
		}
	}
	return report
}

// buildReport needs the hub's lock. current is nil until the agent's first snapshot is built.
func (s *session) buildReport(current *encodedSnapshot) StreamReport {
	report := StreamReport{Pod: s.PodUID, Outdated: s.isOutdated, LedgerError: s.ledgerError}
	if current != nil && s.enforcedVersion == current.Version {
		report.PolicyHash = current.policyHash
	}
	return report
}
