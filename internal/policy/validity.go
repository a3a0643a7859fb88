package policy

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// GetTime returns the time for which the objects' validity periods are evaluated.
func (o *Objects) GetTime() time.Time {
	if o.Time.IsZero() {
		return time.Now()
	}
	return o.Time
}

// ListValidities returns the validity period of each object that has one, with the object's kind and name.
func (o *Objects) ListValidities() iter.Seq2[string, v1alpha1.Validity] {
	return func(yield func(string, v1alpha1.Validity) bool) {
		isStopped := false
		visit := func(kind, name string, validity v1alpha1.Validity) {
			if validity != (v1alpha1.Validity{}) && !isStopped {
				isStopped = !yield(formatKindAndName(kind, name), validity)
			}
		}
		for i := range o.Roles {
			visit("AgentRole", o.Roles[i].Name, o.Roles[i].Spec.Validity)
		}
		for i := range o.Permissions {
			visit("ToolPermission", o.Permissions[i].Name, o.Permissions[i].Spec.Validity)
		}
		for i := range o.ClusterPermissions {
			visit("ClusterToolPermission", o.ClusterPermissions[i].Name, o.ClusterPermissions[i].Spec.Validity)
		}
		for i := range o.Guardrails {
			visit("ToolGuardrail", o.Guardrails[i].Name, o.Guardrails[i].Spec.Validity)
		}
	}
}

// ListBounds returns the sorted times at which one of the objects comes into force or expires.
func (o *Objects) ListBounds() (bounds []time.Time) {
	for _, validity := range o.ListValidities() {
		bounds = append(bounds, validity.ListBounds()...)
	}
	slices.SortFunc(bounds, time.Time.Compare)
	return slices.CompactFunc(bounds, time.Time.Equal)
}

// findPeriod returns the bounds that are nearest to o.Time on either side, or the zero time where there is none.
func (o *Objects) findPeriod() (start, end time.Time) {
	for _, bound := range o.ListBounds() {
		if bound.After(o.Time) {
			return start, bound
		}
		start = bound
	}
	return start, end
}

// GetEndTime returns when the policy must be compiled again, because an object comes into force or expires. It is
// zero if that never happens.
func (p *Policy) GetEndTime() time.Time { return p.endTime }

// IsCurrentAt reports whether compiling the same objects for now would give the same policy.
func (p *Policy) IsCurrentAt(now time.Time) bool {
	return !now.Before(p.startTime) && (p.endTime.IsZero() || now.Before(p.endTime))
}

func checkValidity(validity v1alpha1.Validity, r *problemReport) {
	if isEmptyPeriod(validity) {
		r.addProblem(Invalid, "spec.expiresAt", "expiresAt must be later than notBefore")
	}
}

// newValidityFailure returns the failure of an object that is not in force at now, or nil.
func newValidityFailure(source string, validity v1alpha1.Validity, now time.Time) *failure {
	if validity.Contains(now) {
		return nil
	}
	cause := fmt.Errorf("the %s %s", source, validity.Describe(now))
	return &failure{level: LevelUser, reason: ToolNotAllowed, cause: cause, isOutsideValidity: true}
}

// findInactiveFailure returns why binding grants nothing, or nil. An expiry is reported only to the role's users.
func (e *evaluation) findInactiveFailure(binding roleBinding) *failure {
	inactive := binding.getInactiveFailure()
	if inactive != nil && inactive.isOutsideValidity && !e.selectRole(binding.role) {
		return &failure{level: LevelUser, reason: ToolNotAllowed, cause: inactive.cause}
	}
	return inactive
}

// IsOutOfForce reports whether a guardrail with validity has no effect at now. One whose period is empty is
// invalid, and so always denies everything.
func IsOutOfForce(validity v1alpha1.Validity, now time.Time) bool {
	return !validity.Contains(now) && !isEmptyPeriod(validity)
}

func isEmptyPeriod(validity v1alpha1.Validity) bool {
	return validity.NotBefore != nil && validity.HasExpired(validity.NotBefore.Time)
}
