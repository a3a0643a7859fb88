package controller

import (
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// applyValidity adds the object's validity period to a result that is ready, and reports whether it is in force.
// Such an object stays ready, as a suspended role does, because no controller has anything left to do for it.
func (result *validationResult) applyValidity(validity v1alpha1.Validity, now time.Time) (isInForce bool) {
	description := validity.Describe(now)
	switch {
	case !result.isReady() || description == "":
	case validity.Contains(now):
		result.message += "; " + description
	default:
		result.reason, result.message = v1alpha1.ReasonScheduled, "The object "+description
		if validity.HasExpired(now) {
			result.reason = v1alpha1.ReasonExpired
		}
	}
	return validity.Contains(now)
}

func (result validationResult) isOutsideValidity() bool {
	return result.reason == v1alpha1.ReasonExpired || result.reason == v1alpha1.ReasonScheduled
}
