package textutil

import (
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// FindClosest returns the first of the candidates nearest to word, or "" if none is near.
func FindClosest(word string, candidates []string) string {
	best := ""
	limit := min(2+len(word)/8, (len(word)+1)/2)
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > limit {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate))
		if distance <= limit {
			best = candidate
			limit = distance - 1
		}
	}
	return best
}

// FormatSuggestion returns `; did you mean "NAME"?` for the end of a message, or "".
func FormatSuggestion(word string, candidates []string) string {
	if closest := FindClosest(word, candidates); closest != "" {
		return "; did you mean " + strconv.Quote(closest) + "?"
	}
	return ""
}
