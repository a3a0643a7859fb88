package localproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/pki"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

const (
	maxUserTokens = 1024
	pollInterval  = 200 * time.Millisecond
	// fastPollInterval applies while files are changing, so that the end of each write is detected.
	fastPollInterval = 10 * time.Millisecond
)

// fileSource replaces the manager: it builds one agent's snapshots from manifests on disk.
type fileSource struct {
	// readFiles returns the current content of the manifests.
	readFiles func() ([]manifest.File, error)
	agent     policy.Agent
	issuer    string

	keys    atomic.Pointer[pki.SigningKeys]
	current atomic.Pointer[snapshotState]
	// stale is set while the policy in force is not that of the files. The difference may be a revocation.
	stale atomic.Bool

	// Only Run uses the remaining fields.
	set       *manifest.Set
	builtAt   time.Time
	debouncer *debouncer
	// parsedDigest is the digest of the last content that was parsed, and loadErr the result.
	parsedDigest string
	loadErr      error
	// unreadableSince is zero unless the last read failed.
	unreadableSince time.Time
	// lastErrorText is the text of the last error that was logged, or "" if the files are loaded.
	lastErrorText string
}

// snapshotState is a snapshot and the users' tokens that were issued under it, which expire after it.
type snapshotState struct {
	snapshot   *feedapi.Snapshot
	userTokens *lru.Cache[userTokenKey, feedapi.Credential]
}

type userTokenKey struct {
	permission string
	user       feedapi.User
}

// newFileSource loads the manifests, and fails if admission would reject any. issuer is the iss of issued tokens.
func newFileSource(paths []string, stdin io.Reader, agent policy.Agent, issuer string) (*fileSource, error) {
	keys, err := pki.NewSigningKeys(time.Now())
	if err != nil {
		return nil, err
	}
	s := &fileSource{readFiles: manifest.NewFileLoader(paths, stdin), agent: agent, issuer: issuer}
	s.keys.Store(keys)
	files, err := s.readFiles()
	if err != nil {
		return nil, err
	}
	s.debouncer = newDebouncer(files)
	s.parsedDigest = manifest.ComputeDigest(files)
	return s, s.loadFiles(files)
}

func (s *fileSource) loadFiles(files []manifest.File) error {
	set, err := manifest.Parse(files, s.agent.Namespace)
	if err != nil {
		return err
	}
	// Dropping only the invalid objects could widen access, since that also drops a role's limits.
	// An invalid inputSchema disables only its own tool.
	var invalid manifest.Errors
	for _, problem := range set.FindProblems() {
		if problem.Severity == policy.Invalid && !strings.HasSuffix(problem.Field, ".inputSchema") {
			invalid = append(invalid, problem)
		} else {
			slog.Warn(problem.String())
		}
	}
	if invalid != nil {
		return invalid
	}
	s.set = set
	s.builtAt = time.Time{}
	return nil
}

// Run applies a snapshot at the start, when the files change, and to renew its tokens.
func (s *fileSource) Run(ctx context.Context, apply func(*feedapi.Snapshot)) error {
	for {
		// Round drops the monotonic clock, which does not advance while the machine is suspended.
		if now := time.Now().Round(0); now.Sub(s.builtAt) > snapshot.RenewAfter {
			if err := s.buildSnapshot(ctx, now); err != nil {
				return err
			}
			apply(s.current.Load().snapshot)
		}
		// After a failure, calls resume only once the new snapshot has been applied.
		s.stale.Store(s.lastErrorText != "")
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.getPollInterval()):
			s.updateLoadStatus(s.pollFiles(time.Now()))
		}
	}
}

func (s *fileSource) getPollInterval() time.Duration {
	if s.debouncer.isChanging() || !s.unreadableSince.IsZero() && s.lastErrorText == "" {
		return fastPollInterval
	}
	return pollInterval
}

// pollFiles loads the files if they have changed, and returns an error if the loaded policy is outdated.
// It compares content, because a ConfigMap's volume changes by replacing a symlink, which a file watch misses.
func (s *fileSource) pollFiles(now time.Time) error {
	sample, err := s.readFiles()
	if err != nil {
		if s.unreadableSince.IsZero() {
			s.unreadableSince = now
		}
		// An editor may remove a file before it writes the next version.
		if now.Sub(s.unreadableSince) >= stableInterval {
			s.parsedDigest = ""
			s.loadErr = err
		}
		return s.loadErr
	}
	s.unreadableSince = time.Time{}
	s.debouncer.addSample(sample, now)
	if name := s.debouncer.findTimedOutFile(); name != "" {
		s.parsedDigest = ""
		s.loadErr = fmt.Errorf("%s has been changing for %s with no complete version", name, incompleteTimeout)
	} else if files, ok := s.debouncer.getCompleteFiles(); ok {
		if digest := manifest.ComputeDigest(files); digest != s.parsedDigest {
			s.parsedDigest = digest
			s.loadErr = s.loadFiles(files)
		}
	}
	return s.loadErr
}

// updateLoadStatus stores the result of a poll in lastErrorText, and logs it if it has changed.
func (s *fileSource) updateLoadStatus(err error) {
	switch {
	case err == nil && s.lastErrorText != "":
		s.lastErrorText = ""
		slog.Info("the manifests are loaded, and calls are decided again")
	case err != nil && err.Error() != s.lastErrorText:
		s.lastErrorText = err.Error()
		slog.Error("the manifests cannot be loaded; every call is denied until they can", "error", err)
	}
}

func (s *fileSource) buildSnapshot(ctx context.Context, now time.Time) error {
	keys, err := s.keys.Load().Rotate(now, false)
	if err != nil {
		return err
	}
	s.keys.Store(keys)
	builder := s.newBuilder()
	builder.GetSecret = s.set.GetSecret
	snapshot, failures := builder.Build(ctx, s.agent, s.set.GetObjects(s.agent.Namespace), now)
	if s.builtAt.IsZero() {
		for _, permission := range failures {
			slog.Warn("a permission grants nothing", "permission", permission.Permission, "cause", permission.Message)
		}
		if len(snapshot.Objects.Roles) == 0 {
			slog.Warn("no AgentRole names this agent, so every call is denied", "agent", s.agent.String())
		}
	}
	issued, _ := lru.New[userTokenKey, feedapi.Credential](maxUserTokens)
	s.current.Store(&snapshotState{snapshot: snapshot, userTokens: issued})
	s.builtAt = now
	return nil
}

func (s *fileSource) newBuilder() *snapshot.Builder {
	return &snapshot.Builder{Issuer: s.issuer, GetKeys: s.keys.Load}
}

// CheckFreshness implements feedapi.Source.
func (s *fileSource) CheckFreshness() error {
	if s.stale.Load() {
		return errors.New("the manifests cannot be loaded, and the log of remit proxy has the cause")
	}
	return nil
}

// IssueUserToken implements feedapi.Source.
func (s *fileSource) IssueUserToken(
	_ context.Context, permission string, user feedapi.User,
) (feedapi.Credential, error) {
	current := s.current.Load()
	key := userTokenKey{permission: permission, user: user}
	if token, ok := current.userTokens.Get(key); ok {
		return token, nil
	}
	token, err := s.newBuilder().IssueUserToken(current.snapshot, permission, user, time.Now())
	if err == nil {
		current.userTokens.Add(key, token)
	}
	return token, err
}

// ReportChangedTools implements feedapi.Source.
func (s *fileSource) ReportChangedTools(server string, tools []string) {
	if len(tools) > 0 {
		slog.Warn("pinned tools have changed on the server, and are denied", "server", server, "tools", tools)
	}
}

// ServeHTTP serves the JWKS and the discovery document of issued tokens.
func (s *fileSource) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.keys.Load().Handler(s.issuer).ServeHTTP(w, r)
}
