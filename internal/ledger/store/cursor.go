package store

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// position has the id of the last record of each chain.
type position map[int64]int64

func newPosition(chains []*chain) position {
	p := position{}
	for _, c := range chains {
		p[c.id] = c.recordID(c.seq)
	}
	return p
}

func (p position) String() string { return formatNumbers(slices.Sorted(maps.Values(p))...) }

func newPositionFromIDs(ids []int64) position {
	p := position{}
	for _, id := range ids {
		p[id>>seqBits] = id
	}
	return p
}

func formatNumbers(numbers ...int64) string {
	parts := make([]string, len(numbers))
	for i, number := range numbers {
		parts[i] = strconv.FormatInt(number, 36)
	}
	return strings.Join(parts, ".")
}

func parseNumbers(text string, minCount int) (numbers []int64, err error) {
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '.' }) {
		number, parseErr := strconv.ParseInt(part, 36, 64)
		numbers = append(numbers, number)
		err = cmp.Or(err, parseErr)
	}
	if err != nil || len(numbers) < minCount {
		return nil, fmt.Errorf("%w: %.40q is not a valid cursor", ErrMalformed, text)
	}
	return numbers, nil
}
