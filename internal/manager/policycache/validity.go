package policycache

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// validityTimers reports the times at which objects come into force or expire, for which the API server sends no
// event. It is used by one informer's handler, which is never called concurrently.
type validityTimers struct {
	onChange func(namespace string)
	timers   map[types.UID][]*time.Timer
}

// timerMargin keeps a timer, which uses the monotonic clock, from firing just before its time on the wall clock.
const timerMargin = 20 * time.Millisecond

func (v *validityTimers) handleEvent(previous, current client.Object) {
	if previous != nil {
		for _, timer := range v.timers[previous.GetUID()] {
			timer.Stop()
		}
		delete(v.timers, previous.GetUID())
	}
	for _, bound := range getValidity(current).ListBounds() {
		if delay := time.Until(bound.Add(timerMargin)); delay > 0 {
			namespace := current.GetNamespace()
			timer := time.AfterFunc(delay, func() { v.onChange(namespace) })
			v.timers[current.GetUID()] = append(v.timers[current.GetUID()], timer)
		}
	}
}

func getValidity(object client.Object) v1alpha1.Validity {
	if bounded, ok := object.(interface{ GetValidity() v1alpha1.Validity }); ok {
		return bounded.GetValidity()
	}
	return v1alpha1.Validity{}
}
