package match_test

import (
	"net/netip"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/testutil"
)

func newSet(t testing.TB, kind match.Kind, allow, except string) match.Set {
	t.Helper()
	parse := func(list string) (patterns []*match.Pattern) {
		for text := range strings.FieldsSeq(list) {
			pattern, err := match.Parse(kind, text)
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			patterns = append(patterns, pattern)
		}
		return patterns
	}
	return match.Set{Kind: kind, Allow: parse(allow), Except: parse(except)}
}

// matchCase has patterns separated by spaces, and values separated by " | ".
type matchCase struct{ allow, except, allowed, denied string }

func assertCases(t *testing.T, kind match.Kind, cases []matchCase) {
	t.Helper()
	for _, r := range cases {
		s := newSet(t, kind, r.allow, r.except)
		for value := range strings.SplitSeq(r.allowed, " | ") {
			if err := s.Check(value); err != nil {
				t.Errorf("%s except %s denies %q: %v, expected no error", r.allow, r.except, value, err)
			}
		}
		for value := range strings.SplitSeq(r.denied, " | ") {
			if s.Check(value) == nil {
				t.Errorf("%s except %s allows %q, expected a denial", r.allow, r.except, value)
			}
		}
	}
}

func TestPaths(t *testing.T) {
	assertCases(t, match.Paths, []matchCase{
		{
			allow: "/docs/**",
			allowed: "/docs | /docs/ | /docs/.hidden | /docs//a/./b | /docs/a/../b | /docs/100%.txt | " +
				"/docs/a b/é | /docs/a..b | /docs/10:30.log",
			denied: "/docs2 | /Docs/a | docs/a | /docs/../billing | /docs/.%2E/billing | " +
				"/docs/..;v=1/billing | /docs/%252e%252e/x | /docs/．．/x | /docs/..\\x | /docs/..%2fx | " +
				"/docs/..%5cx | /docs/a\x00 | /docs/a%00 | /docs/a\nb | /docs/.. /x | " +
				"/docs/%c0%ae%c0%ae/x | /proc/self/cwd/../../../docs/a | /docs/../docs/a | //docs/a | " +
				" /docs/a | /docs/.\u200c./x | /docs/;x/../y | /docs/\xff",
		},
		{
			allow:   "/docs/*.txt",
			allowed: "/docs/a.txt | /docs/.txt | /docs/x/../a.txt",
			denied:  "/docs/a/b.txt | /docs/a.txt/b | /docs/a%2Fb.txt | /docs/a.TXT",
		},
		{
			allow:   "src/** agent/*",
			allowed: "src/a | ./src/a | agent/fix",
			denied:  "/src/a | ../src/a | src/../../src/a | agent/a/b | agent | ",
		},
		{
			allow:   "**",
			allowed: "a | /a | . |  | a/~b | a/$id.tsx",
			denied:  "../a | /../a | ~/a | ./~/a | a/../~/b | $HOME/a | C:/a | file:///a | %2Fetc/passwd",
		},
		{
			allow:   "**",
			except:  "**/*secret*",
			allowed: "a/b/c.txt",
			denied: "a/b/c/top-secret.txt | /top-SECRET | a/top\nsecret | a/%73ecret | a/ſecret | " +
				"a/sec\u200dret | a/sec*",
		},
		{
			allow:   "**",
			except:  "/srv/vault/**",
			allowed: "/srv/a | docs/a | /vault/a",
			denied:  "/srv/vault | /srv/Vault./a | /srv/vault;x/a | srv/vault/a | vault/a | /srv/vault/../a",
		},
		{
			allow:   "**",
			except:  ".github/workflows/** .env",
			allowed: ".github/CODEOWNERS | a/.env | .env.example",
			denied: ".github/workflows/ci.yml | /.github/workflows/a | /repo/.github/workflows/a | " +
				"a/../.github//workflows/a | .GitHub/Workflows/a | .env. | /r/.env::$DATA | .env#/x",
		},
		{
			allow:   "/d/**",
			except:  "/d/café/** /d/git",
			allowed: "/d/cafe",
			denied:  "/d/cafe\u0301/a | /d/CAFÉ | /d/gıt",
		},
		{
			allow:   `app/\[id\]/\*`,
			allowed: "app/[id]/*",
			denied:  "app/i/* | app/[id]/a",
		},
	})
}

func TestURLs(t *testing.T) {
	assertCases(t, match.URLs, []matchCase{
		{
			allow: "https://example.com/docs/**",
			allowed: "https://example.com/docs | HTTPS://EXAMPLE.com.:443/docs/a?next=/../x#y | " +
				"https://example.com/%64ocs/a | https://example.com/docs/a/../b | " +
				"https://ｅxample。com/docs/a",
			denied: "http://example.com/docs/a | https://example.com:8443/docs/a | " +
				"https://example.com.example.net/docs/a | https://example.com@example.net/docs/a | " +
				"https://u@example.com/docs/a | https://example.com\\@example.net/docs | " +
				"https://example.net#@example.com/docs/ | https://example.net?example.com/docs/ | " +
				"https://example.com/docs/../x | https://example.com/docs/.%2E/x | " +
				"https://example.com/docs/..;v=1/x | https://example.com/docs/a%2F..%2F..%2Fx | " +
				"https://example.com/docs//../x | https:example.com/docs/a | //example.com/docs/a | " +
				"example.com/docs/a | https://exаmple.com/docs/a | " +
				"https://example.com/docs/a https://example.net/ | " +
				"https://example.com/docs/a,https://example.net/ | " +
				"https://example.com/docs/a?x\r\nHost:y | https://example%2ecom/docs/a | " +
				"https://example.com/docs%2Fa",
		},
		{
			allow:   "https://example.com/docs/** file:///srv/**",
			allowed: "https://example.com/docs/a//b | https://example.com/docs/a;v=1",
			denied:  "https://example.com//docs/admin | https://example.com/.//docs/admin | file:////srv/share",
		},
		{
			allow: "https://example.com/*.txt https://example.com/p/*/issues https://example.com/m;v=*",
			allowed: "https://example.com/a%3Bb.txt | https://example.com/p/a;v=1/issues | " +
				"https://example.com/m;v=1",
			denied: "https://example.com/a.pdf;.txt | https://example.com/p/;a/issues",
		},
		{
			allow:   "**",
			except:  "https://vault.example postgres://db:5432",
			allowed: "wss://example.com/ | postgres://db:5433/a | file:///a | https://xn--bcher-kva.example/",
			denied: "wss://vault.example/a | gopher://vault.example:80/a | postgres://db/a | " +
				"https://xn--vault-.example/ | https://XN--a-.example/ | https://ü。xn--a-。example/",
		},
		{
			allow:   "https://example.com/projects/*/issues",
			allowed: "https://example.com/projects/shop%2Fcart/issues",
			denied:  "https://example.com/projects/shop/cart/issues",
		},
		{
			allow:   "https://*.example.com/** https://**.example.org",
			allowed: "https://a.example.com | https://a.b.example.org/",
			denied: "https://example.com | https://a.b.example.com | https://aexample.com | " +
				"https://example.org | https://a.example.org/x",
		},
		{
			allow:   "https://bücher.example/**",
			allowed: "https://xn--bcher-kva.example/ | https://BÜCHER.example/",
			denied:  "https://bucher.example/",
		},
		{
			allow:   "http://10.0.*.*:*/**",
			allowed: "http://10.0.1.2:81/ | http://[::ffff:10.0.1.2]/",
			denied:  "http://10.0.example.com/ | http://10.1.1.2/ | http://10.0.1.2:0/ | http://10.0.1.2:65617/",
		},
		{
			allow:   "**",
			except:  "http://192.0.2.1 https://*.internal.example http://[2001:db8::1] https://example.com/admin/**",
			allowed: "https://example.com/a | http://192.0.2.2:81/",
			denied: "https://192.0.2.1:8443/x | http://192.0.513/ | http://0xc0.0.2.1/ | http://0300.0.2.1/ | " +
				"http://3221225985/ | http://192.0.2.1./ | http://[::ffff:c000:201]/ | http://①92.0.2.1/ | " +
				"http://[2001:DB8:0::1]/ | http://[2001:db8::1%25lo]/ | http://a.b.internal.example/ | " +
				"https://example.com//Admin;x/a | https://example.com/admin%2Fa | " +
				"https://example.com/%2561dmin | https://faß.example/ | 192.0.2.1:80/x | localhost:80/x",
		},
		{
			allow:   "**",
			except:  "http://** file:///etc/**",
			allowed: "https://example.com/ | file:///srv/a",
			denied:  "http://example.com/ | file:///etc/a | file://host/etc/a | file:/etc/a",
		},
		{
			allow:   "file:///srv/** notes://** urn:note:* db://main/*",
			allowed: "file:///srv/a | file://localhost/srv/a | notes://a/b/{id} | urn:note:1 | db://main/leads",
			denied: "file://host/srv/a | file:///srv/../etc | notes://../a | notes://%2e%2e/a | urn:mail:1 | " +
				"db://Main/leads",
		},
	})
}

func TestEmails(t *testing.T) {
	assertCases(t, match.Emails, []matchCase{
		{
			allow: "*@example.com",
			allowed: `a@example.com | A@EXAMPLE.COM | One <a@example.com> | ` +
				`"Sales, EU" <a@example.com>; b+x@example.com | Café <a@example.com>`,
			denied: `a@example.net | a@example.com, b@example.net | a@example.com;b@example.net | ` +
				`a@example.com b@example.net | a@example.com <b@example.net> | ` +
				`"b@example.net" <a@example.com> | "b@example.net"@example.com | ` +
				`b%example.net@example.com | example.net!b@example.com | a@example.com(b@example.net) | ` +
				`g:b@example.net; | <@example.net:a@example.com> | a@sub.example.com | ` +
				`a@example.com.example.net | a@[192.0.2.1] | a | , | ` +
				"a@example.com\r\nBcc: b@example.net | =?utf-8?q?b=40example.net?= <a@example.com> | " +
				"b＠example.net <a@example.com> | a@exаmple.com",
		},
		{
			allow:   "kb@example.com",
			allowed: "KB@example.com",
			denied:  "\u212ab@example.com | kb+x@example.com",
		},
		{
			allow:   "*",
			except:  "all.staff@example.com *@*.example.net",
			allowed: "a@example.com",
			denied: "All.Staff@example.com | allstaff+x@example.com | a@x.y.example.net | " +
				"a@example.com, all.staff@example.com",
		},
	})
}

func TestAmbiguousPatternsAreRejected(t *testing.T) {
	for kind, patterns := range map[match.Kind]string{
		match.Paths: `*.{pem,key} a? [ab] **.key a/../b !a ~/a C:/a a\b ${a`,
		match.URLs: `example.com/** https://u@example.com https://example.com/?a=1 https://a**.com https://10.* ` +
			`https://010.0.*.* https://300.*.*.* https://*.a。example https://example.com:x https:// ${s}://a`,
		match.Emails: `example.com @example.com a@ a@b@example.com a@{b,c}.com`,
	} {
		for pattern := range strings.FieldsSeq(patterns) {
			if _, err := match.ParseTemplate(kind, pattern); err == nil {
				t.Errorf("%s was accepted, expected an error", pattern)
			}
		}
	}
}

func TestPlaceholderInsertsOneLiteralValue(t *testing.T) {
	for _, c := range []struct {
		kind                     match.Kind
		pattern, value, verdicts string
	}{
		{match.Paths, "/home/${u}/**", "a*", "+/home/a*/x -/home/ab/x"},
		{match.Paths, "/home/${u}/**", "**", "-/home/a/x"},
		{match.Paths, "/home/${ {'}':1}['}'] }/**", "[a]", "+/home/[a] -/home/a"},
		{match.Paths, "/home/${u}/**", "a/b", ""},
		{match.Paths, "/home/${u}/**", "..", ""},
		{match.Paths, "/home/${u}/**", "", ""},
		{match.URLs, "https://${t}.example.com/**", "A", "+https://a.example.com/ -https://b.example.com/"},
		{match.URLs, "https://${t}.example.com/**", "*", ""},
		{match.URLs, "https://${t}.example.com/**", "a.b", ""},
		{match.URLs, "https://${t}.example.com/**", "ａ", ""},
		{match.URLs, "https://a${t}.example.com/**", "\u00ad", ""},
		{match.URLs, "https://${t}.example.com/**", "bücher", "+https://xn--bcher-kva.example.com/"},
		{match.Emails, "${e}", "a@ｅxample.com", ""},
		{match.URLs, "https://${t}/**", "a.example.com", "+https://a.example.com/"},
		{match.URLs, "https://${t}/**", "a.example.com:81", ""},
		{
			match.URLs, "https://example.com/${u}", "a*?%41",
			"+https://example.com/a*%3F%2541 -https://example.com/ab%3F%2541",
		},
		{match.Emails, "${e}", "a@example.com", "+a@example.com -b@example.com"},
		{match.Emails, "${e}", "*@example.com", "-b@example.com"},
		{match.Emails, "${e}", "a@*", ""},
		{match.Emails, "${e}", "*", ""},
		{match.Emails, "*@${d}", "example.com", "+a@example.com -a@example.net"},
		{match.Emails, "${u}@example.com", "a@example.net", ""},
	} {
		template, err := match.ParseTemplate(c.kind, c.pattern)
		if err != nil {
			t.Fatalf("%s: %v", c.pattern, err)
		}
		pattern, err := template.Fill([]string{c.value})
		if (err != nil) != (c.verdicts == "") {
			t.Errorf("%s with %q: got error %v, expected an error: %t", c.pattern, c.value, err, c.verdicts == "")
			continue
		}
		for expected := range strings.FieldsSeq(c.verdicts) {
			set := match.Set{Kind: c.kind, Allow: []*match.Pattern{pattern}}
			if err := set.Check(expected[1:]); (err == nil) != (expected[0] == '+') {
				t.Errorf("%s with %q: expected %s, got %v", c.pattern, c.value, expected, err)
			}
		}
	}
}

func TestOrigins(t *testing.T) {
	for url, expected := range map[string]string{
		"HTTPS://Example.COM.:443/a?b": "https://example.com",
		"http://[0::1]:80":             "http://[::1]",
		"http://a:8080/":               "http://a:8080",
		"http://u:p@a/":                "",
		"notes://a":                    "",
		"http://127.1/":                "",
	} {
		if actual, _ := match.NormalizeOrigin(url); actual != expected {
			t.Errorf("%s: got %q, expected %q", url, actual, expected)
		}
	}
	origins, err := match.ParseOrigins([]string{"https://api.example.com/", "http://*.*.svc:*", "tcp://10.0.*.*:5432"})
	testutil.RequireNoError(t, err)
	for url, expected := range map[string]bool{
		"https://api.example.com/v1":    true,
		"http://crm.sales.svc:8080/mcp": true,
		"http://api.example.com":        false,
		"https://api.example.com:444":   false,
		"http://a.b.c.svc":              false,
		"http://a.b.svc.example.net":    false,
	} {
		if origins.Allows(url) != expected {
			t.Errorf("Allows(%s): expected %v", url, expected)
		}
	}
	if !origins.AllowsHost("db.sales.svc", 5432) || !origins.AllowsHost("api.example.com", 443) ||
		origins.AllowsHost("api.example.com", 22) {
		t.Error("expected AllowsHost to allow db.sales.svc:5432 and api.example.com:443, and deny port 22")
	}
	for cidr, expected := range map[string]bool{
		"10.0.8.0/24": true,
		"10.0.0.0/16": true,
		"10.0.0.0/15": false,
		"0.0.0.0/0":   false,
		"::/0":        false,
	} {
		if origins.AllowsRange(netip.MustParsePrefix(cidr), 5432) != expected {
			t.Errorf("AllowsRange(%s, 5432): expected %v", cidr, expected)
		}
	}
	for _, pattern := range []string{
		"api.example.com", "https://api.example.com/v1", "htps://a", "htps*://a", "wss://a", "tcp://a", "",
	} {
		if _, err := match.ParseOrigins([]string{pattern}); err == nil {
			t.Errorf("%q was accepted, expected an error", pattern)
		}
	}
}
