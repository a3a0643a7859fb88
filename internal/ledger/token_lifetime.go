package ledger

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/ledger/server"
)

// maxReaderTokenSeconds bounds how long a reader keeps access after losing the auditor role.
const maxReaderTokenSeconds = 3600

var errTokenLifetime = fmt.Errorf("%w: a reader's token may live for at most %d seconds; request a shorter one",
	server.ErrForbidden, maxReaderTokenSeconds)

// hasShortLifetime reads the claims of a JWT that the API server has already verified.
func hasShortLifetime(token string) bool {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		IssuedAt int64 `json:"iat"`
		Expiry   int64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	return err == nil && json.Unmarshal(payload, &claims) == nil &&
		claims.Expiry > 0 && claims.Expiry-claims.IssuedAt <= maxReaderTokenSeconds
}
