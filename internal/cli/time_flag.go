package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const timeFlagFormats = "30m, 12h or 7d ago, a UTC date as 2006-01-02, or an RFC 3339 time"

// timeFlag is a flag whose value is a time in one of timeFlagFormats.
type timeFlag time.Time

func (m *timeFlag) Type() string { return "time" }

func (m *timeFlag) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339)
}

func (m *timeFlag) Set(text string) error {
	ago, err := time.ParseDuration(text)
	if count, ok := strings.CutSuffix(text, "d"); ok {
		if days, parseErr := strconv.ParseUint(count, 10, 16); parseErr == nil {
			ago = time.Duration(days) * 24 * time.Hour
			err = nil
		}
	}
	if err == nil && ago >= 0 {
		*m = timeFlag(time.Now().Add(-ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if parsed, err := time.Parse(layout, text); err == nil {
			*m = timeFlag(parsed)
			return nil
		}
	}
	return errors.New("must be " + timeFlagFormats)
}
