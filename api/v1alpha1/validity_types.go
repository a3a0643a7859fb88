package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Validity is the period in which an object is in force. Outside it, a role or a permission grants nothing and keeps
// its restrictions, and a guardrail has no effect.
type Validity struct {
	// notBefore is the time at which the object comes into force. If omitted, it is in force at once.
	// +optional
	NotBefore *metav1.Time `json:"notBefore,omitempty"`

	// expiresAt is the time at which the object stops being in force. If omitted, it does not expire.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
}

// HasExpired reports whether the period has ended at now.
func (v Validity) HasExpired(now time.Time) bool {
	return v.ExpiresAt != nil && !now.Before(v.ExpiresAt.Time)
}

// Contains reports whether now is in the period.
func (v Validity) Contains(now time.Time) bool {
	return !v.HasExpired(now) && (v.NotBefore == nil || !now.Before(v.NotBefore.Time))
}

// ListBounds returns the start and the end of the period, if they are set.
func (v Validity) ListBounds() (bounds []time.Time) {
	for _, bound := range []*metav1.Time{v.NotBefore, v.ExpiresAt} {
		if bound != nil {
			bounds = append(bounds, bound.Time)
		}
	}
	return bounds
}

// Describe returns the state at now as a predicate, such as "expired at 2027-02-01T10:00:00Z". It returns "" if
// the object is in force and does not expire.
func (v Validity) Describe(now time.Time) string {
	switch {
	case v.HasExpired(now):
		return "expired at " + v.ExpiresAt.UTC().Format(time.RFC3339)
	case !v.Contains(now):
		return "is not in force until " + v.NotBefore.UTC().Format(time.RFC3339)
	case v.ExpiresAt != nil:
		return "expires at " + v.ExpiresAt.UTC().Format(time.RFC3339)
	}
	return ""
}

// GetValidity returns the period in which the role is in force.
func (r *AgentRole) GetValidity() Validity { return r.Spec.Validity }

// GetValidity returns the period in which the permission is in force.
func (p *ToolPermission) GetValidity() Validity { return p.Spec.Validity }

// GetValidity returns the period in which the guardrail is in force.
func (g *ToolGuardrail) GetValidity() Validity { return g.Spec.Validity }
