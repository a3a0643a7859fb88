package learn

import (
	"encoding/json"
	"maps"
	"math"
	"slices"

	"toolremit.dev/toolremit/internal/policy"
)

// These limits bound the memory of one argument's profile, regardless of the number of calls.
const (
	maxValues  = 200
	maxMembers = 64
	maxDepth   = 4
)

// profile summarizes the observed values of one argument, or of one member of an argument.
type profile struct {
	// presentCount counts the values that were not null or an empty list, and nulls those that were.
	presentCount, nulls int
	// scalars, lists and objects count the values by shape. A list's items count too.
	scalars, lists, objects int
	// unsupportedItems counts the list items that were null or nested lists.
	unsupportedItems int
	members          map[string]*profile

	// values has the distinct scalars; it is nil once there are too many.
	values map[any]bool
	// claims names the claims that equaled every scalar, and claimLists those that contained every scalar.
	claims, claimLists []string
	// byUser has each user's only value; it is nil if one had two, or if a call had no user.
	byUser           map[string]any
	patterns         [patternKindCount]patternInference
	numberCount      int
	minimum, maximum float64
}

func newProfile() *profile {
	return &profile{
		members: map[string]*profile{},
		values:  map[any]bool{},
		byUser:  map[string]any{},
		minimum: math.Inf(1),
		maximum: math.Inf(-1),
	}
}

func (p *profile) addValue(name string, value any, user policy.Claims, depth int) {
	items, isList := value.([]any)
	if value == nil || isList && len(items) == 0 {
		p.nulls++
		return
	}
	p.presentCount++
	if !isList {
		p.addItem(name, value, user, depth)
		return
	}
	p.lists++
	for _, item := range items {
		if _, nested := item.([]any); nested || item == nil {
			p.unsupportedItems++
			continue
		}
		p.addItem(name, item, user, depth)
	}
}

func (p *profile) addItem(name string, value any, user policy.Claims, depth int) {
	object, isObject := value.(map[string]any)
	if !isObject {
		p.addScalar(name, value, user)
		return
	}
	p.objects++
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if p.members[key] == nil && depth < maxDepth && len(p.members) < maxMembers {
			p.members[key] = newProfile()
		}
		if member := p.members[key]; member != nil {
			member.addValue(key, object[key], user, depth+1)
		}
	}
}

func (p *profile) addScalar(name string, value any, user policy.Claims) {
	p.scalars++
	if p.scalars == 1 {
		p.claims = slices.Sorted(maps.Keys(user))
		p.claimLists = slices.Clone(p.claims)
	}
	p.claims = slices.DeleteFunc(p.claims, func(claim string) bool { return user[claim] != value })
	p.claimLists = slices.DeleteFunc(p.claimLists, func(claim string) bool {
		list, _ := user[claim].([]any)
		return !slices.Contains(list, value)
	})
	if p.values != nil {
		text, _ := value.(string)
		p.values[value] = true
		if len(p.values) > maxValues || len(text) > maxValueLength {
			p.values = nil
		}
	}
	if p.byUser != nil {
		subject, _ := user["sub"].(string)
		earlier, known := p.byUser[subject]
		p.byUser[subject] = value
		if subject == "" || known && earlier != value || len(p.byUser) > maxValues {
			p.byUser = nil
		}
	}
	if number, ok := value.(json.Number); ok {
		approximate, _ := number.Float64()
		p.numberCount++
		p.minimum = min(p.minimum, approximate)
		p.maximum = max(p.maximum, approximate)
	}
	for kind := range p.patterns {
		p.patterns[kind].addValue(kind, name, value, user)
	}
}
