package match

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Kind is what a pattern matches.
type Kind int

// The kinds of pattern.
const (
	Paths Kind = iota
	URLs
	Emails
)

// MaxValueLength bounds the bytes of a value that is matched.
const MaxValueLength = 32 << 10

// ErrNoMatch is the error for a value that is well-formed but not allowed.
var ErrNoMatch = errors.New("the value is not among the allowed values")

// Pattern is one parsed pattern of any kind.
type Pattern struct {
	path  pathPattern
	url   urlPattern
	email emailPattern
}

// Parse reads a pattern that has no ${...}.
func Parse(kind Kind, text string) (p *Pattern, err error) {
	if text == "" || text != strings.TrimSpace(text) || hasControlCharacter(text) {
		return nil, errors.New("a pattern cannot be empty, start or end with a space, or have a control character")
	}
	p = new(Pattern)
	switch kind {
	case Paths:
		p.path, err = parseFilePattern(text)
	case URLs:
		p.url, err = parseURLPattern(text)
	case Emails:
		p.email, err = parseEmailPattern(text)
	}
	return p, err
}

// Set allows a value that matches a pattern in Allow, unless any interpretation of it matches one in Except.
type Set struct {
	Kind          Kind
	Allow, Except []*Pattern
}

// Check returns nil if text is allowed, ErrNoMatch if it is not, or another error if it is malformed or ambiguous.
func (s Set) Check(text string) error {
	if len(text) > MaxValueLength {
		return fmt.Errorf("the value is longer than %d bytes", MaxValueLength)
	}
	if !utf8.ValidString(text) {
		return errors.New("the value is not UTF-8")
	}
	switch s.Kind {
	case Paths:
		value, err := parseFilePath(text)
		if err != nil {
			return err
		}
		if len(s.Except) > 0 && strings.Contains(text, "*") {
			return errors.New("the value has a *, which a tool could expand to a path that is not allowed")
		}
		return s.checkPatterns(
			func(p *Pattern) bool { return p.path.allows(&value) },
			func(p *Pattern) bool { return p.path.excludes(&value) })
	case URLs:
		value, err := parseURL(text)
		if err != nil {
			return err
		}
		return s.checkPatterns(
			func(p *Pattern) bool { return p.url.allows(&value) },
			func(p *Pattern) bool { return p.url.excludes(&value) })
	}
	mailboxes, err := parseMailboxes(text)
	for _, address := range mailboxes {
		if err == nil {
			err = s.checkPatterns(
				func(p *Pattern) bool { return p.email.allows(address) },
				func(p *Pattern) bool { return p.email.excludes(address) })
		}
	}
	return err
}

func (s Set) checkPatterns(allows, excludes func(*Pattern) bool) error {
	if slices.ContainsFunc(s.Allow, allows) && !slices.ContainsFunc(s.Except, excludes) {
		return nil
	}
	return ErrNoMatch
}
