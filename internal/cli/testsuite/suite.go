// Package testsuite parses and runs policy test suites: calls, and the decisions expected for them.
package testsuite

import (
	"path/filepath"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
)

// Suite is one YAML document of cases.
type Suite struct {
	File string
	// Policy has the paths of its manifests, relative to File.
	Policy []string
	// Namespace is that of its agent, or of its first case's. Objects with no namespace are put there.
	Namespace string
	Cases     []Case
}

// ResolvePolicyPaths returns the paths of the suite's manifests: Policy, or by default the directory of File.
func (s *Suite) ResolvePolicyPaths() []string {
	directory := filepath.Dir(s.File)
	if len(s.Policy) == 0 {
		return []string{directory}
	}
	paths := slices.Clone(s.Policy)
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			paths[i] = filepath.Join(directory, path)
		}
	}
	return paths
}

// Case is a sequence of steps that starts with no counts, holds or labels.
type Case struct {
	manifest.Position
	Name  string
	Start time.Time
	Steps []Step
}

// Step is a call, a wait, or the approval or denial of a held call.
type Step struct {
	Line int

	// Agent is SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT.
	Agent string
	User  policy.Claims
	// Unverified is set if User is sent only as the Remit-User header, with no token.
	Unverified bool
	Session    string
	// Labels are given to the session before the call.
	Labels []string
	Call   policy.Call
	// Result is what the tool returns, for Expect.Result.
	Result any
	// Tokens is the usage of a call to a model.
	Tokens int
	Repeat int
	Expect *Expect

	Wait time.Duration
	// Confirm is Approve or Deny, for the latest hold.
	Confirm string
}

// The values of Step.Confirm.
const (
	Approve = "approve"
	Deny    = "deny"
)

// Expect is the expected outcome of a call. All fields but Verdict are optional.
type Expect struct {
	// Verdict is audit.Allow, audit.Deny or audit.Hold.
	Verdict string
	Reason  policy.Reason
	// Message must be a substring of the message for the model.
	Message string
	Rule    string
	// Confirm is who must confirm a held call.
	Confirm   v1alpha1.Confirm
	Arguments map[string]any
	// Labels are all that the session has afterwards.
	Labels []string
	// Result is the step's Result after redaction.
	Result any
}
