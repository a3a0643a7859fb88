package learn

import (
	"encoding/json"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// minEmbeddedLength is the shortest claim that is recognized within a segment, as in user-ada.
const minEmbeddedLength = 3

// splitLocation returns the origin of a URL, or "" for a file path, and the cleaned path.
func splitLocation(kind match.Kind, value string) (origin, cleanPath string, ok bool) {
	if kind == match.Paths {
		return "", path.Clean(value), true
	}
	if kind != match.URLs || !strings.Contains(value, "://") {
		return "", "", false
	}
	origin, originErr := match.NormalizeOrigin(value)
	parsed, err := url.Parse(value)
	if originErr != nil || err != nil {
		return "", "", false
	}
	return origin, path.Clean("/" + parsed.Path), true
}

// inferTemplate returns a pattern such as /data/users/${user.sub}/** if value, a path or URL, contains
// claims that identify the user or their tenant. Otherwise it returns "".
func inferTemplate(kind match.Kind, value string, user policy.Claims) string {
	origin, cleanPath, ok := splitLocation(kind, value)
	if !ok || len(value) > match.MaxValueLength {
		return ""
	}
	segments := strings.Split(cleanPath, "/")
	templated := slices.Clone(segments)
	claimValues := map[string]string{}
	end := -1
	suffix := ""
	for _, claim := range listIdentityClaims(user) {
		text, _ := user[claim].(string)
		if number, isNumber := user[claim].(json.Number); isNumber {
			text = number.String()
		}
		index, offset := findClaim(segments, text)
		if index < 0 || templated[index] != segments[index] {
			continue
		}
		expression := formatMemberAccess("user", claim)
		claimValues[expression] = text
		templated[index] = segments[index][:offset] + "${" + expression + "}" + segments[index][offset+len(text):]
		if index > end {
			end = index
			suffix = "/**"
			if index == len(segments)-1 && path.Ext(segments[index][offset+len(text):]) != "" {
				suffix = ""
			}
		}
	}
	if end < 0 || !isLiteral(origin+strings.Join(segments[:end+1], "/")) {
		return ""
	}
	text := origin + strings.Join(templated[:end+1], "/") + suffix
	if !matchesTemplate(kind, text, claimValues, value) {
		return ""
	}
	return text
}

// listIdentityClaims returns sub, and then the other claims that name a user or a tenant.
func listIdentityClaims(user policy.Claims) []string {
	return append([]string{"sub"}, slices.DeleteFunc(slices.Sorted(maps.Keys(user)), func(claim string) bool {
		return !isTenantName(claim) && !isRecordIDName(claim) &&
			!hasLastWord(claim, "user", "username", "login", "email")
	})...)
}

// findClaim returns the index of the segment that has claim, or -1, and the offset within it.
func findClaim(segments []string, claim string) (index, offset int) {
	if claim == "" {
		return -1, 0
	}
	// The first path segment is searched last, since it may equal a user's name: /data/users/data.
	const secondLevelIndex = 2
	if i := slices.Index(segments[min(secondLevelIndex, len(segments)):], claim); i >= 0 {
		return i + secondLevelIndex, 0
	}
	if i := slices.Index(segments, claim); i >= 0 || len(claim) < minEmbeddedLength {
		return i, 0
	}
	isAlphanumeric := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for i, segment := range segments {
		before, after, found := strings.Cut(segment, claim)
		if found && strings.TrimRightFunc(before, isAlphanumeric) == before &&
			strings.TrimLeftFunc(after, isAlphanumeric) == after {
			return i, len(before)
		}
	}
	return -1, 0
}

func matchesTemplate(kind match.Kind, text string, claimValues map[string]string, value string) bool {
	template, err := match.ParseTemplate(kind, text)
	if err != nil {
		return false
	}
	var values []string
	for _, expression := range template.Expressions {
		values = append(values, claimValues[expression])
	}
	pattern, err := template.Fill(values)
	return err == nil && (&match.Set{Kind: kind, Allow: []*match.Pattern{pattern}}).Check(value) == nil
}

// isLiteral reports whether recorded text can be part of a pattern without acting as a wildcard or an expression.
func isLiteral(text string) bool {
	return len(text) <= maxValueLength && !strings.ContainsAny(text, `*?[]{}$\`)
}

// subsumesPattern reports whether outer, a pattern that ends in **, provably matches all that inner does.
func subsumesPattern(kind match.Kind, outer, inner string) bool {
	directory, isRecursive := strings.CutSuffix(outer, "/**")
	if !isRecursive {
		return outer == inner || outer == "**" && kind == match.Paths
	}
	outerSegments, innerSegments := strings.Split(directory, "/"), strings.Split(inner, "/")
	return len(innerSegments) >= len(outerSegments) &&
		slices.EqualFunc(outerSegments, innerSegments[:len(outerSegments)], func(a, b string) bool {
			return a == b || kind == match.Paths && a == "*" && b != "**" && b != ""
		})
}
