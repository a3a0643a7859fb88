package enforcer

import (
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/jwtverify"
)

// policyStore compiles the snapshots of a source, and holds the latest.
type policyStore struct {
	source   feedapi.Source
	now      func() time.Time
	current  atomic.Pointer[policyState]
	requests openRequests

	// mu serializes the changes of current, and guards endTimer.
	mu       sync.Mutex
	endTimer *time.Timer
}

// policyState is a compiled snapshot. A call uses one policyState from start to end.
type policyState struct {
	snapshot  *feedapi.Snapshot
	agent     string
	policy    *policy.Policy
	verifiers []roleVerifier
	secrets   secretMasks
	// mayWait is set if some role has spec.confirmation.
	mayWait bool
	// replaced is closed when a snapshot with another policy version is applied, or the policy's period ends.
	replaced chan struct{}
	// superseded is closed when any other snapshot is applied, also one that only renews a credential.
	superseded chan struct{}
}

// roleVerifier serves all the roles that have the same user.jwt.
type roleVerifier struct {
	*jwtverify.Verifier
	spec  v1alpha1.JWT
	roles []string
}

func newPolicyStore(source feedapi.Source, now func() time.Time) *policyStore {
	s := &policyStore{source: source, now: now}
	s.current.Store(&policyState{
		snapshot:   &feedapi.Snapshot{},
		policy:     policy.Compile(policy.Agent{}, policy.Objects{}),
		replaced:   make(chan struct{}),
		superseded: make(chan struct{}),
	})
	s.requests.requests = map[*openRequest]struct{}{}
	return s
}

// getCurrent first compiles the snapshot again if one of its objects has become active or expired. That needs
// neither the manager nor a timer that fires on time.
func (s *policyStore) getCurrent() *policyState {
	state := s.current.Load()
	if state.policy.GetEndTime().IsZero() || state.policy.IsCurrentAt(s.now()) {
		return state
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current.Load() == state {
		s.replaceState(state.snapshot)
	}
	return s.current.Load()
}

func (s *policyStore) applySnapshot(snapshot *feedapi.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replaceState(snapshot)
}

// scheduleRecompile ends the streams and waiting calls that depend on compiled when its period ends.
func (s *policyStore) scheduleRecompile(compiled *policy.Policy) {
	if s.endTimer != nil {
		s.endTimer.Stop()
	}
	if end := compiled.GetEndTime(); !end.IsZero() {
		// The margin allows for drift between the timer's monotonic clock and the wall clock.
		s.endTimer = time.AfterFunc(end.Sub(s.now())+20*time.Millisecond, func() { s.getCurrent() })
	}
}

func (s *policyStore) replaceState(snapshot *feedapi.Snapshot) {
	old := s.current.Load()
	next := *old
	next.snapshot = snapshot
	next.superseded = make(chan struct{})
	defer close(old.superseded)
	next.agent = snapshot.Agent.String()
	next.secrets = old.secrets.withCredentials(old.snapshot.Credentials, snapshot.Credentials, s.now())
	if old.agent == "" || snapshot.Version != old.snapshot.Version || !old.policy.IsCurrentAt(s.now()) {
		objects := snapshot.Objects
		objects.Time = s.now()
		next.policy = policy.Compile(snapshot.Agent, objects)
		defer s.requests.cancelBlocked(next.policy)
		next.mayWait = slices.ContainsFunc(objects.Roles, func(role v1alpha1.AgentRole) bool {
			return role.Spec.Confirmation != nil
		})
		next.replaced = make(chan struct{})
		next.verifiers = s.buildVerifiers(next.policy, old.verifiers)
		defer close(old.replaced)
		slog.Info("policy in force", "version", snapshot.Version, "permissions", len(snapshot.Credentials))
	}
	s.scheduleRecompile(next.policy)
	s.current.Store(&next)
}

// buildVerifiers reuses each verifier of old whose spec is unchanged, with the keys that it has fetched.
func (s *policyStore) buildVerifiers(compiled *policy.Policy, old []roleVerifier) []roleVerifier {
	var verifiers []roleVerifier
	allowsURL := func(url string) bool { return s.getCurrent().policy.AllowsURL(url) }
	for role, spec := range compiled.Verifiers() {
		hasSameSpec := func(v roleVerifier) bool { return reflect.DeepEqual(v.spec, spec) }
		if index := slices.IndexFunc(verifiers, hasSameSpec); index >= 0 {
			verifiers[index].roles = append(verifiers[index].roles, role)
			continue
		}
		verifier := roleVerifier{spec: spec, roles: []string{role}}
		if index := slices.IndexFunc(old, hasSameSpec); index >= 0 {
			verifier.Verifier = old[index].Verifier
		} else {
			verifier.Verifier = jwtverify.New(spec, allowsURL)
		}
		verifiers = append(verifiers, verifier)
	}
	return verifiers
}

// checkAvailable returns a denial if state is the empty initial one, or if the source is stale.
func (s *policyStore) checkAvailable(state *policyState) *Denial {
	if state.agent == "" {
		return newUnavailableDenial("This agent's permissions have not arrived yet. Try again shortly.")
	}
	if err := s.source.CheckFreshness(); err != nil {
		return newUnavailableDenial("This agent's permissions are out of date, so no call can run: %v.", err)
	}
	return nil
}
