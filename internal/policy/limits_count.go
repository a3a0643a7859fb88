package policy

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// visitLimits calls visit for each limit that counts the caller's call, whichever role and permission allow it.
// It stops and returns false once visit does.
func (e *evaluation) visitLimits(call Call, visit func(*limit) bool) bool {
	visitAll := func(limits []limit) bool {
		for i := range limits {
			if limits[i].countsCall(call.Kind, e.tool) && !visit(&limits[i]) {
				return false
			}
		}
		return true
	}
	for _, role := range e.policy.rolesWithLimits {
		if e.selectRole(role) && !visitAll(role.limits) {
			return false
		}
	}
	for _, binding := range e.policy.bindingsWithLimits {
		p := binding.permission
		if p.Server.Name == e.server.Name && e.selectRole(binding.role) && e.coversCall(p, call) &&
			!visitAll(p.limits) {
			return false
		}
	}
	return visitAll(e.policy.guardrails.limits)
}

// coversCall reports whether p names the call. A rule's conditions are ignored, so that a caller cannot avoid
// the limits of p with arguments that only another permission accepts.
func (e *evaluation) coversCall(p *Permission, call Call) bool {
	if call.Kind != KindTool {
		return e.permitsName(p, call.Kind, call.Name)
	}
	return e.policy.coversTool(p, call.Name, e.action)
}

func (p *Policy) coversTool(permission *Permission, tool string, action v1alpha1.Action) bool {
	t := p.access[permission.Server.Name].tools[tool]
	return t != nil && slices.ContainsFunc(t.entries, func(entry ruleEntry) bool {
		return entry.permission == permission && slices.Contains(entry.spec.Actions, action)
	})
}

// addCounters adds to d the counters of the call. If a key or an amount cannot be evaluated, it makes d a denial and
// returns false. shapes has the keys that the tool is known to read.
func (e *evaluation) addCounters(d *Decision, call Call, shapes []*keypath.Shape) bool {
	return e.visitLimits(call, func(l *limit) bool {
		counter, err := e.computeCounter(l, shapes)
		if err == nil {
			d.Counters = MergeCounter(d.Counters, counter)
			return true
		}
		d.Counters = nil
		d.Reason = ResourceNotAllowed
		cause := fmt.Sprintf("calls are limited %s, and this call has no such value", l.counter.Per)
		if errors.Is(err, errInvalidAmount) {
			cause = fmt.Sprintf("a budget sums %s, which must be a number that is not negative", l.counter.Expression)
		}
		d.Message = fmt.Sprintf("You may not use %s like this: %s.", call.formatTarget(), cause)
		return false
	})
}

// MergeCounter adds counter to counters. Of two with one Key, the one with the lower capacity remains.
func MergeCounter(counters []Counter, counter Counter) []Counter {
	index := slices.IndexFunc(counters, func(c Counter) bool { return c.Key == counter.Key })
	if index < 0 {
		return append(counters, counter)
	}
	if counter.GetCapacity() < counters[index].GetCapacity() {
		counters[index] = counter
	}
	return counters
}

func (e *evaluation) computeCounter(l *limit, shapes []*keypath.Shape) (Counter, error) {
	if l.source != "" {
		// The user must not depend on the role through which the limit applies.
		defer func(roleUser Claims) { e.user = roleUser }(e.user)
		e.user = e.getRecordedUser()
	}
	counter := l.counter
	if l.amount != nil {
		value, err := e.evaluateLimitValue(l.amount, shapes)
		if err == nil {
			counter.Amount, _, err = ParseAmount(value)
		}
		if err != nil {
			return Counter{}, errInvalidAmount
		}
	}
	text := append(make([]byte, 0, 256), l.identity...)
	switch {
	case l.key != nil:
		value, err := e.evaluateLimitValue(l.key, shapes)
		if err != nil {
			return Counter{}, err
		}
		text = strictjson.Append(text, value)
	case l.per == v1alpha1.PerUser:
		// Other claims may change from call to call, so users with no subject share one count.
		if user := e.getCountedUser(); GetSubject(user) != "" {
			text = AppendUserID(text, user)
		}
	case l.per == v1alpha1.PerSession:
		text = strictjson.AppendQuote(AppendUserID(text, e.getCountedUser()), e.caller.Session)
	case l.per == v1alpha1.PerIdenticalCall:
		text = strictjson.AppendQuote(AppendUserID(text, e.getCountedUser()), e.caller.Session)
		text = strictjson.Append(strictjson.AppendQuote(strictjson.AppendQuote(text, e.server.Name), e.tool), e.args)
	}
	sum := sha256.Sum256(text)
	counter.Key = base64.RawURLEncoding.EncodeToString(sum[:15])
	return counter, nil
}

// evaluateLimitValue fails if an argument differs only in case from one that expr reads.
func (e *evaluation) evaluateLimitValue(expr *expression, shapes []*keypath.Shape) (any, error) {
	value, err := expr.evaluateValue(e)
	if err == nil && len(expr.shapes) > 0 {
		err = keypath.CheckCase(slices.Concat(shapes, expr.shapes), e.args)
	}
	return value, err
}

// getCountedUser returns the user by whom a limit counts. A role without spec.user counts by the
// recorded user.
func (e *evaluation) getCountedUser() Claims {
	if e.user != nil {
		return e.user
	}
	return e.getRecordedUser()
}
