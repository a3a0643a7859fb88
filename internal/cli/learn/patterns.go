package learn

import (
	"net/mail"
	"path"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

const (
	patternKindCount = int(match.Emails) + 1
	maxPatterns      = 32
	maxValueLength   = 256
)

// patternInference maintains a small set of patterns of one kind that matches every value added so far.
type patternInference struct {
	texts []string
	set   match.Set
	// templates match the values that contain a claim of their user, and texts the others.
	templates []string
	// values has the values that match no template, up to maxValues+1.
	values []string
	// failed is set once a value is not of the kind, or the patterns exceed maxPatterns.
	failed bool
	// hasBlankValue is set once a URL or an address list is empty.
	hasBlankValue bool
}

func (p *patternInference) addValue(kindIndex int, name string, value any, user policy.Claims) {
	if p.failed {
		return
	}
	text, isText := value.(string)
	p.set.Kind = match.Kind(kindIndex)
	// An argument of any name is treated as a path if its value is within its user's directory.
	if strings.Contains(text, "/") || isPathName(name) {
		if template := inferTemplate(p.set.Kind, text, user); template != "" {
			p.templates = appendUnique(p.templates, []string{template})
			p.failed = len(p.templates) > maxPatterns
			return
		}
	}
	switch {
	case !isText || p.set.Kind == match.Paths && !isPathName(name):
		p.failed = true
	case p.set.Kind != match.Paths && strings.Trim(text, " ") == "":
		p.hasBlankValue = true
		return
	case p.set.Check(text) != nil:
		p.addPatternsFor(text)
	}
	if !p.failed && len(p.values) <= maxValues {
		p.values = appendUnique(p.values, []string{text})
	}
}

func (p *patternInference) addPatternsFor(value string) {
	for _, text := range generalizeValue(p.set.Kind, value) {
		// A recorded value is untrusted, and must not introduce a wildcard or an expression.
		if !isLiteral(strings.TrimSuffix(strings.TrimPrefix(text, "*@"), "/**")) {
			continue
		}
		if pattern, err := match.Parse(p.set.Kind, text); err == nil && !slices.Contains(p.texts, text) {
			p.texts = append(p.texts, text)
			p.set.Allow = append(p.set.Allow, pattern)
		}
	}
	p.failed = len(p.texts) > maxPatterns || p.set.Check(value) != nil
}

// generalizeValue returns patterns one level wider than value: its domain, its origin or its directory.
func generalizeValue(kind match.Kind, value string) (texts []string) {
	switch kind {
	case match.Emails:
		addresses, _ := mail.ParseAddressList(value)
		for _, address := range addresses {
			texts = append(texts, "*"+strings.ToLower(address.Address[strings.LastIndex(address.Address, "@"):]))
		}
	case match.URLs:
		if origin, err := match.NormalizeOrigin(value); err == nil {
			texts = []string{origin + "/**"}
		}
	case match.Paths:
		clean := path.Clean(value)
		if directory := path.Dir(clean); directory != "." && directory != "/" && path.Ext(clean) != "" {
			return []string{directory + "/**"}
		}
		if clean == "." || clean == "/" || path.Ext(clean) != "" {
			return []string{clean}
		}
		return []string{clean + "/**"}
	}
	return texts
}

// listPatterns returns the sorted patterns, omitting any that another contains.
func (p *patternInference) listPatterns() []string {
	if p.failed {
		return nil
	}
	texts := slices.Concat(p.listNonTemplatePatterns(), p.templates)
	return slices.DeleteFunc(slices.Sorted(slices.Values(texts)), func(text string) bool {
		return slices.ContainsFunc(texts, func(other string) bool {
			return other != text && subsumesPattern(p.set.Kind, other, text)
		})
	})
}

// listNonTemplatePatterns returns texts, with exact values in place of a pattern that would contain a
// template. One listing of /data/users must not grant access to every user's directory.
func (p *patternInference) listNonTemplatePatterns() (texts []string) {
	containsTemplate := func(text string) bool {
		return slices.ContainsFunc(p.templates, func(template string) bool {
			return subsumesPattern(p.set.Kind, text, template)
		})
	}
	if len(p.values) > maxValues || !slices.ContainsFunc(p.texts, containsTemplate) {
		return p.texts
	}
	for _, value := range p.values {
		generalized := generalizeValue(p.set.Kind, value)
		if slices.ContainsFunc(generalized, containsTemplate) {
			origin, cleanPath, _ := splitLocation(p.set.Kind, value)
			generalized = []string{origin + cleanPath}
		}
		if len(generalized) != 1 || !isLiteral(strings.TrimSuffix(generalized[0], "/**")) {
			return p.texts
		}
		texts = appendUnique(texts, generalized)
	}
	if len(texts) > 2*maxPatterns {
		return p.texts
	}
	return texts
}
