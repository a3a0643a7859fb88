package feed

import (
	"testing"
	"time"
)

func TestUserTokenExpiryIsBoundedByLastConfirmation(t *testing.T) {
	confirmedAt := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, testCase := range []struct {
		age, expectedOffset time.Duration
		expectedConfirmed   bool
	}{
		{45 * time.Second, 45 * time.Second, true},
		{10 * time.Minute, time.Minute, true},
		{10*time.Minute + time.Second, time.Minute, false},
	} {
		issueTime, isConfirmed := computeIssueTime(confirmedAt, confirmedAt.Add(testCase.age))
		offset := issueTime.Sub(confirmedAt)
		if offset != testCase.expectedOffset || isConfirmed != testCase.expectedConfirmed {
			t.Errorf("got %v and %t, expected %+v", offset, isConfirmed, testCase)
		}
	}
}
