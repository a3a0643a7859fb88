package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/compilecache"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/policy/schema"
)

// constraint is an entry of a rule's arguments. It is immutable and shared, because a large policy repeats
// the same constraint, such as one on a tenant ID, in every rule.
type constraint struct {
	key string
	// selector is nil if key is not a valid selector.
	selector keypath.Selector
	spec     v1alpha1.Constraint
	// fillExpression is the bind or the default.
	fillExpression *expression
	schema         *schema.Schema
	kind           match.Kind
	allow, except  []patternTemplate
	// staticPatterns is the set of patterns, when none has a ${...}.
	staticPatterns *match.Set
	readSet
	// problems have field paths relative to the constraint.
	problems []Problem
}

type patternTemplate struct {
	*match.Template
	placeholders []*expression
}

var constraintCache compilecache.Cache[*constraint]

func compileConstraint(key string, spec v1alpha1.Constraint) *constraint {
	// The cache key is not JSON, which omits an empty list of patterns and so confuses it with a nil list.
	withoutSchema := spec
	withoutSchema.Schema = nil
	text := fmt.Appendf(nil, "%q %#v", key, withoutSchema)
	if spec.Schema != nil {
		text = append(append(text, ' '), spec.Schema.Raw...)
	}
	c, _ := constraintCache.GetOrCompile(text, func() (*constraint, error) {
		var r problemReport
		c := &constraint{key: key, spec: *spec.DeepCopy()}
		c.compileSpec(&r)
		c.problems = r.problems
		return c, nil
	})
	return c
}

func (c *constraint) compileSpec(r *problemReport) {
	path, err := keypath.ParseSelector(c.key)
	if isBracketedName(c.key) {
		path = keypath.Selector{c.key}
	} else if err != nil || path[0] == keypath.EveryItem {
		r.addError("", keypath.ErrInvalidSelector)
		return
	}
	if c.spec.Bind != "" && c.spec.Default != "" {
		r.addProblem(Invalid, "", "set bind or default, not both")
	}
	c.fillExpression = c.compileExpression(r, ".bind", c.spec.Bind, valueExpression)
	if c.spec.Default != "" {
		c.fillExpression = c.compileExpression(r, ".default", c.spec.Default, valueExpression)
	}
	var leaf []*keypath.Shape
	if c.spec.Schema != nil {
		c.schema, err = schema.Compile(c.spec.Schema.Raw, true)
		r.addError(".schema", err)
		if err == nil {
			leaf = []*keypath.Shape{c.schema.Shape}
		}
	}
	c.compilePatterns(r)
	c.selector = path
	c.shapes = append(c.shapes, path.BuildShape(leaf...))
	c.argumentNames = sliceset.Union(c.argumentNames, path[:1])
	if len(path) > 1 {
		c.shapes = append(c.shapes, keypath.Selector{c.key}.BuildShape(leaf...))
	}
}

// isBracketedName reports whether key is an HTTP parameter name such as page[size], which is not a selector.
func isBracketedName(key string) bool {
	_, inside, found := strings.Cut(key, "[")
	inside, _, closed := strings.Cut(inside, "]")
	return found && closed && !strings.ContainsAny(key, "*.") &&
		(inside == "" || strings.Trim(inside, "-0123456789") != "")
}

func (c *constraint) compilePatterns(r *problemReport) {
	kindCount := 0
	lists := []v1alpha1.Patterns{match.Paths: c.spec.Paths, match.URLs: c.spec.URLs, match.Emails: c.spec.Emails}
	for kind, list := range lists {
		if list == nil {
			continue
		}
		kindCount++
		field := []string{match.Paths: ".paths", match.URLs: ".urls", match.Emails: ".emails"}[kind]
		if len(list) == 0 {
			r.addProblem(Invalid, field, "list at least one pattern")
		}
		c.kind = match.Kind(kind)
		c.allow = compileTemplates(c.kind, list, field, r, c.compileExpression)
	}
	switch {
	case kindCount > 1:
		r.addProblem(Invalid, "", "set only one of paths, urls and emails")
	case kindCount == 0 && len(c.spec.Except) > 0:
		r.addProblem(Invalid, ".except", "except needs paths, urls or emails")
	case kindCount == 1:
		c.except = compileTemplates(c.kind, c.spec.Except, ".except", r, c.compileExpression)
		hasPlaceholder := func(t patternTemplate) bool { return len(t.placeholders) > 0 }
		if !r.isInvalid && !slices.ContainsFunc(slices.Concat(c.allow, c.except), hasPlaceholder) {
			c.staticPatterns, _ = c.evaluatePatterns(nil)
		}
	}
}

func compileTemplates(
	kind match.Kind, texts []string, field string, r *problemReport,
	compile func(*problemReport, string, string, expressionKind) *expression,
) []patternTemplate {
	templates := make([]patternTemplate, len(texts))
	for i, text := range texts {
		t, err := match.ParseTemplate(kind, text)
		if err != nil {
			r.addProblem(Invalid, formatIndex(field, i), "%q is not a valid pattern: %v", text, err)
			continue
		}
		templates[i].Template = t
		for _, source := range t.Expressions {
			if strings.TrimSpace(source) == "" {
				r.addError(formatIndex(field, i), errors.New("${} needs an expression, such as ${user.sub}"))
			}
			templates[i].placeholders = append(templates[i].placeholders,
				compile(r, formatIndex(field, i), source, valueExpression))
		}
	}
	return templates
}
