package diff

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
)

func mergeSorted(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// isEqual compares deeply, and treats an empty slice or map as equal to nil.
func isEqual[T any](a, b T) bool { return equality.Semantic.DeepEqual(a, b) }

// subtractItems returns the items that are not in others.
func subtractItems[T any](items, others []T) []T {
	// Only lists of strings can be long enough to need a set.
	if texts, ok := any(others).([]string); ok {
		excluded := sets.New(texts...)
		return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return excluded.Has(any(item).(string)) })
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		return slices.ContainsFunc(others, func(other T) bool { return isEqual(item, other) })
	})
}

func isSubset[T any](items, others []T) bool { return len(subtractItems(items, others)) == 0 }

func allMatch[T any](items []T, predicate func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !predicate(item) })
}
