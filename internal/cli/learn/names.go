package learn

import (
	"regexp"
	"slices"
	"strings"
)

var wordPattern = regexp.MustCompile(`[A-Z]+[a-z0-9]*|[a-z0-9]+`)

// splitWords splits site_id, siteId and site-ids alike, and drops a plural s.
func splitWords(name string) []string {
	found := wordPattern.FindAllString(name, -1)
	for i := range found {
		found[i] = strings.TrimSuffix(strings.ToLower(found[i]), "s")
	}
	return found
}

func hasLastWord(name string, endings ...string) bool {
	all := splitWords(name)
	return len(all) > 0 && slices.Contains(endings, all[len(all)-1])
}

var tenantWords = []string{
	"tenant", "site", "org", "organization", "organisation", "owner", "account", "company", "workspace", "project",
	"namespace", "team", "repo", "repository", "repositorie", "bucket", "database", "cluster",
}

// isTenantName reports whether name suggests an argument that selects whose data a call accesses.
func isTenantName(name string) bool {
	all := splitWords(name)
	if len(all) > 1 && hasLastWord(name, "id", "uuid", "name", "slug", "key") {
		return slices.Contains(tenantWords, all[len(all)-2])
	}
	return hasLastWord(name, tenantWords...)
}

// isRecordIDName reports whether name suggests an argument that selects one record.
func isRecordIDName(name string) bool {
	return hasLastWord(name, "id", "uuid", "guid", "number", "sha")
}

func isPathName(name string) bool {
	return hasLastWord(name, "path", "filepath", "file", "filename", "dir", "directory", "folder", "source",
		"destination")
}

// isFreeTextName reports whether name suggests free text, whose value will differ in the next call.
func isFreeTextName(name string) bool {
	return hasLastWord(name, "query", "q", "search", "text", "body", "subject", "title", "message", "content",
		"description", "comment", "note", "prompt", "cursor", "token")
}
