package feed

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	policysnapshot "toolremit.dev/toolremit/internal/shared/snapshot"
)

// encodedSnapshot is a snapshot in the feed's encoding. It is immutable.
type encodedSnapshot struct {
	*feedapi.Snapshot
	objects []*policysnapshot.EncodedObject
	digests map[string]bool
	// line is the encoded feedapi.EncodedSnapshot.
	line []byte
	// policyHash identifies the inputs that every replica computes alike.
	policyHash string

	// getLegacy returns the snapshot for a legacy sidecar. It is built on the first call.
	getLegacy func() *encodedSnapshot

	inputVersion string
	renewAt      time.Time
}

func encodeSnapshot(builder *policysnapshot.Builder, snapshot *feedapi.Snapshot) *encodedSnapshot {
	e := &encodedSnapshot{Snapshot: snapshot, digests: map[string]bool{}}
	e.objects, e.line = builder.Encode(snapshot)
	for _, object := range e.objects {
		e.digests[object.Digest] = true
	}
	return e
}

// forSidecar returns what a sidecar is sent. Its Version differs from e's if it may deny more.
func (e *encodedSnapshot) forSidecar(isLegacy bool) *encodedSnapshot {
	if isLegacy {
		return e.getLegacy()
	}
	return e
}

// refreshSnapshot rebuilds the snapshot of a if its inputs have changed or its tokens are due for renewal.
func (h *Hub) refreshSnapshot(ctx context.Context, a *agentState) {
	a.buildMutex.Lock()
	defer a.buildMutex.Unlock()
	confirmedAt := h.confirmedAt.Load()
	h.mu.Lock()
	getIndex := a.namespace.getIndex
	isIdle := len(a.sessions) == 0
	h.mu.Unlock()
	if isIdle {
		return
	}
	index, err := getIndex()
	if err != nil {
		h.Log.Error(err, "Cannot read policy from the cache", "agent", a.Agent)
		return
	}
	objects := index.ForServiceAccount(a.ServiceAccount)
	if h.IsGateway {
		objects = h.Audiences.Apply(h.PolicyCache.OperatorNamespace, policy.BuildGatewayObjects(a.Agent, objects))
	}
	now := time.Now()
	reserved, err := h.endpointFinder.ListReservedAddresses(ctx, a.Namespace, objects)
	if err != nil && ctx.Err() == nil {
		h.Log.Error(err, "Cannot find the ToolServers' addresses, so egress is closed until a retry succeeds",
			"agent", a.Agent)
		h.scheduleRetry(a, retryDelay)
	}
	policyVersion := h.computeInputVersion(ctx, a.Agent, objects, now)
	inputVersion := policyVersion + strings.Join(reserved, " ")
	previous := a.snapshot.Load()
	needsRebuild := previous == nil || previous.inputVersion != inputVersion || now.After(previous.renewAt)
	if needsRebuild {
		built := h.buildSnapshot(ctx, a, objects, reserved, inputVersion, now)
		built.policyHash = hashInputVersion(policyVersion)
		a.snapshot.Store(built)
		h.isReportStale.Store(true)
	}
	if a.confirmedAt.Swap(confirmedAt) != confirmedAt || needsRebuild {
		for _, session := range h.listAgentSessions(a) {
			session.wakeWriter()
		}
	}
}

func (h *Hub) scheduleRetry(a *agentState, delay time.Duration) {
	if a.retryTimer != nil {
		a.retryTimer.Stop()
	}
	a.retryTimer = time.AfterFunc(delay, func() { h.queue.enqueue(a) })
}

// isToolPinned reports whether the snapshot has the tool, with a digest.
func (e *encodedSnapshot) isToolPinned(server, tool string) bool {
	i := slices.IndexFunc(e.Objects.Servers, func(s v1alpha1.ToolServer) bool { return s.Name == server })
	return i >= 0 && slices.ContainsFunc(e.Objects.Servers[i].Spec.Tools, func(t v1alpha1.Tool) bool {
		return t.Name == tool && t.Digest != ""
	})
}

// computeInputVersion returns a string that changes whenever the snapshot of agent would, except for token renewal.
// It is far cheaper than building a snapshot.
func (h *Hub) computeInputVersion(
	ctx context.Context, agent policy.Agent, objects policy.Objects, now time.Time,
) string {
	versions := []string{h.Builder.ComputeVersion(objects), h.Builder.GetKeys().KeyID(now)}
	for i := range objects.Roles {
		versions = append(versions, policycache.GetSpecVersion(&objects.Roles[i]))
	}
	for i := range objects.Permissions {
		permission := &objects.Permissions[i]
		var credentialVersion string
		if name := policysnapshot.GetSecretName(permission.Spec.Credential); name != "" {
			if secret := h.PolicyCache.GetSecret(permission.Namespace, name); secret != nil {
				credentialVersion = secret.ResourceVersion
			}
		} else if h.usesKubernetesCredential(permission) {
			if account := h.Accounts.GetServiceAccount(ctx, agent.ServiceAccount, permission); account != nil {
				credentialVersion = string(account.UID)
			}
		}
		versions = append(versions, credentialVersion)
	}
	return strings.Join(versions, " ")
}

func (h *Hub) usesKubernetesCredential(permission *v1alpha1.ToolPermission) bool {
	return h.Accounts != nil && permission.Spec.Credential.Type() == v1alpha1.CredentialKubernetes
}

func (h *Hub) buildSnapshot(
	ctx context.Context, a *agentState, objects policy.Objects, reserved []string, inputVersion string, now time.Time,
) *encodedSnapshot {
	snapshot, failures := h.Builder.Build(ctx, a.Agent, objects, now)
	snapshot.Reserved = reserved
	encoded := encodeSnapshot(h.Builder, snapshot)
	encoded.inputVersion = inputVersion
	encoded.renewAt = now.Add(policysnapshot.RenewAfter)
	encoded.getLegacy = sync.OnceValue(func() *encodedSnapshot {
		return encodeSnapshot(h.Builder, h.Builder.Downgrade(snapshot))
	})
	// Only transient failures are retried. Status reports the others, and a cache event triggers their rebuild.
	i := slices.IndexFunc(failures, func(failure policysnapshot.CredentialFailure) bool { return failure.IsTransient })
	if i >= 0 && ctx.Err() == nil {
		h.Log.Info("A credential is temporarily unavailable",
			"agent", a.Agent, "permission", failures[i].Permission, "cause", failures[i].Message)
		encoded.renewAt = now
		h.scheduleRetry(a, 5*retryDelay)
	}
	snapshotBuilds.Inc()
	return encoded
}
