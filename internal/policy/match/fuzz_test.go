package match_test

import (
	"net/mail"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/policy/match"
)

// Each target also parses an allowed value with the standard library, which must agree.

func isUnderAllowedDirectory(clean string) bool {
	return strings.HasPrefix(clean+"/", "/docs/") && !strings.HasPrefix(strings.ToLower(clean)+"/", "/docs/secret/")
}

func FuzzPaths(f *testing.F) {
	s := newSet(f, match.Paths, "/docs/**", "/docs/secret/**")
	for _, seed := range []string{"/docs/a/../b", "/docs/%2e%2e/a", "/docs/Secret./a", "/docs/．．/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if s.Check(value) != nil {
			return
		}
		decoded, err := url.PathUnescape(value)
		if !isUnderAllowedDirectory(path.Clean(value)) ||
			err == nil && !isUnderAllowedDirectory(path.Clean(strings.ReplaceAll(decoded, `\`, "/"))) {
			t.Errorf("%q was allowed, expected a denial", value)
		}
	})
}

func FuzzURLs(f *testing.F) {
	s := newSet(f, match.URLs, "https://example.com/docs/**", "https://example.com/docs/secret/**")
	for _, seed := range []string{
		"https://example.com/docs/a%2Fb?c#d", "https://example.com:443/docs/a/../b", "https://a@example.com/docs",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		parsed, err := url.Parse(value)
		if s.Check(value) != nil || err != nil {
			return
		}
		host, _ := match.NormalizeHost(parsed.Hostname())
		port := strings.TrimLeft(parsed.Port(), "0")
		if parsed.Scheme != "https" || host != "example.com" || port != "" && port != "443" || parsed.User != nil ||
			!isUnderAllowedDirectory(path.Clean(parsed.Path)) {
			t.Errorf("%q was allowed, expected a denial", value)
		}
	})
}

func FuzzEmails(f *testing.F) {
	s := newSet(f, match.Emails, "*@example.com", "")
	for _, seed := range []string{
		`"Sales, EU" <a@example.com>, b@example.com`, "a@example.com;b@example.net", `"a@b"@example.com`,
	} {
		f.Add(seed)
	}
	domain := regexp.MustCompile(`@([^>,;\s]*)`)
	f.Fuzz(func(t *testing.T, value string) {
		if s.Check(value) != nil {
			return
		}
		addresses, _ := mail.ParseAddressList(value)
		for _, address := range addresses {
			value += "," + address.Address
		}
		for _, found := range domain.FindAllStringSubmatch(value, -1) {
			host, _ := match.NormalizeHost(found[1])
			if found[1] != "" && host != "example.com" || strings.ContainsAny(value, "\r\n") {
				t.Errorf("%q was allowed, expected a denial", value)
			}
		}
	})
}

// FuzzPatterns checks that no pattern panics, and that a pattern never allows what it also excepts.
func FuzzPatterns(f *testing.F) {
	f.Add(uint8(0), "/a/${x}/**/*.txt", "b", "/a/b/c.txt")
	f.Add(uint8(1), "https://*.${x}:*/a%2Fb/*", "example.com", "https://a.example.com/a%2fb/c")
	f.Add(uint8(2), "${x}*@**.example.com", "a", "ab@x.example.com")
	f.Fuzz(func(t *testing.T, kind uint8, text, placeholderValue, value string) {
		s := match.Set{Kind: match.Kind(kind % 3)}
		template, err := match.ParseTemplate(s.Kind, text)
		if err != nil {
			return
		}
		values := make([]string, len(template.Expressions))
		for i := range values {
			values[i] = placeholderValue
		}
		pattern, err := template.Fill(values)
		if err != nil {
			return
		}
		s.Allow = []*match.Pattern{pattern}
		s.Except = s.Allow
		if s.Check(value) == nil {
			t.Errorf("%q with %q allows %q, expected Except to deny it", text, placeholderValue, value)
		}
	})
}

func FuzzGlob(f *testing.F) {
	f.Add("a*b*a", "aba")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		reference, err := regexp.Compile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `$`)
		if err != nil || !utf8.ValidString(text) || strings.Contains(pattern, `\`) {
			return
		}
		if actual := match.NewGlob(pattern).Match(text); actual != reference.MatchString(text) {
			t.Errorf("%q on %q: got %v, expected %v", pattern, text, actual, !actual)
		}
	})
}
