package keypath

import (
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/policy/internal/nametable"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
)

// Shape records which keys a check reads, and at which paths. Many decoders, including Go's, accept PATH for
// path, so a key that differs from one of these only in case would reach the tool unchecked.
// Shapes may form cycles, as schemas do.
type Shape struct {
	Keys nametable.Table[[]*Shape]
	// Members describes every item of a list, and the value of every key.
	Members []*Shape
}

// AddKey records that name is read, and that its value has the shapes inner.
func (s *Shape) AddKey(name string, inner ...*Shape) {
	children := s.Keys.Add(name)
	*children = append(*children, inner...)
}

func (s *Shape) isEmpty() bool { return s.Keys.Len() == 0 && s.Members == nil }

// FilterNonEmptyShapes returns the shapes that are not empty. Each must be complete.
func FilterNonEmptyShapes(shapes ...*Shape) (kept []*Shape) {
	for _, s := range shapes {
		if !s.isEmpty() {
			kept = append(kept, s)
		}
	}
	return kept
}

// MergeShapes combines complete shapes into at most one, which is faster to search.
func MergeShapes(shapes []*Shape) []*Shape {
	merged := &Shape{}
	for _, s := range shapes {
		for name := range s.Keys.ListNames() {
			merged.AddKey(name, FilterNonEmptyShapes(*s.Keys.Find(name)...)...)
		}
		merged.Members = append(merged.Members, FilterNonEmptyShapes(s.Members...)...)
	}
	return FilterNonEmptyShapes(merged)
}

// CheckCase rejects a key that none of shapes has, if one of them has a key that differs from it only in case.
func CheckCase(shapes []*Shape, value any) error {
	var buffer [8]*Shape
	switch value := value.(type) {
	case []any:
		inner := buffer[:0]
		for _, s := range shapes {
			inner = sliceset.Union(inner, s.Members)
		}
		for i := 0; i < len(value) && len(inner) > 0; i++ {
			if err := CheckCase(inner, value[i]); err != nil {
				return err
			}
		}
	case map[string]any:
		for key, member := range value {
			inner := buffer[:0]
			named := false
			for _, s := range shapes {
				if children := s.Keys.Find(key); children != nil {
					inner = sliceset.Union(inner, *children)
					named = true
				}
				inner = sliceset.Union(inner, s.Members)
			}
			for i := 0; !named && i < len(shapes); i++ {
				for name := range shapes[i].Keys.ListNames() {
					if strings.EqualFold(name, key) {
						return fmt.Errorf("the key %q differs from %q only in case; write %[2]q", key, name)
					}
				}
			}
			if len(inner) > 0 {
				if err := CheckCase(inner, member); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
