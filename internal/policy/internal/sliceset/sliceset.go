// Package sliceset treats small slices as sets.
package sliceset

import "slices"

// Union appends to set each of additions that it lacks.
func Union[T comparable](set, additions []T) []T {
	for _, item := range additions {
		if !slices.Contains(set, item) {
			set = append(set, item)
		}
	}
	return set
}
