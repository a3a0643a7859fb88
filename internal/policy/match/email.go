package match

import (
	"errors"
	"net/mail"
	"strings"
)

type mailbox struct{ localPart, domain string }

// parseMailboxes reads addresses, with or without display names, between commas or semicolons.
func parseMailboxes(text string) ([]mailbox, error) {
	if hasControlCharacter(text) {
		return nil, errControlCharacter
	}
	// Mail libraries parse comments, groups, routes, escapes and encoded words differently.
	folded := foldText(text)
	if strings.ContainsAny(folded, `():\[]`) || strings.Contains(folded, "=?") || strings.Contains(folded, `"@`) {
		return nil, errors.New("the value has a comment, a group, or a quoted or encoded part; write plain addresses")
	}
	addresses, err := mail.ParseAddressList(strings.ReplaceAll(text, ";", ","))
	if err != nil || len(addresses) == 0 {
		return nil, errors.New("the value is not a list of mail addresses")
	}
	if strings.Count(folded, "@") != len(addresses) {
		return nil, errors.New("the value has an @ outside an address")
	}
	mailboxes := make([]mailbox, len(addresses))
	for i, address := range addresses {
		local, domain, _ := strings.Cut(address.Address, "@")
		if strings.ContainsAny(foldText(local), "%!|/,;<> ") {
			return nil, errors.New("an address can be read as a route to another host, a file or a command")
		}
		if domain, err = NormalizeHost(domain); err != nil {
			return nil, err
		}
		mailboxes[i] = mailbox{localPart: local, domain: domain}
	}
	return mailboxes, nil
}

type emailPattern struct {
	localPart Glob
	domain    hostPattern
}

func parseEmailPattern(text string) (p emailPattern, err error) {
	if text == "*" || text == "**" {
		text = "*@*"
	}
	local, domain, _ := strings.Cut(text, "@")
	if local == "" || domain == "" || strings.ContainsAny(local, " <>,;") {
		return p, errors.New("write one address, such as user-1@example.com or *@example.com")
	}
	if p.localPart, err = parseGlob(toLowerASCII(local)); err != nil {
		return p, err
	}
	p.domain, err = parseHostPattern(domain)
	return p, err
}

// toLowerASCII leaves non-ASCII letters unchanged: a mail server does not treat the Kelvin sign as k.
func toLowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

func (p *emailPattern) allows(address mailbox) bool {
	return p.localPart.Match(toLowerASCII(address.localPart)) && p.domain.allows(address.domain)
}

// excludes also matches an address with a +tag or with other dots, which large providers ignore.
func (p *emailPattern) excludes(address mailbox) bool {
	removeDots := func(text string) string { return strings.ReplaceAll(foldText(text), ".", "") }
	pattern := p.localPart.mapLiterals(foldText)
	local := foldText(address.localPart)
	if pattern.IsLiteral() {
		pattern = pattern.mapLiterals(removeDots)
		local = removeDots(local)
	}
	untagged, _, _ := strings.Cut(local, "+")
	return p.domain.excludes(address.domain) && (pattern.Match(local) || pattern.Match(untagged))
}
