package policy

import (
	"encoding/json"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Claims describe a user, in the types that strictjson.Decode returns.
type Claims = map[string]any

// GetSubject returns the user's sub as text, or "" if it is neither a string nor a number.
func GetSubject(user Claims) string {
	if number, ok := user["sub"].(json.Number); ok {
		return string(number)
	}
	text, _ := user["sub"].(string)
	return text
}

// AppendUserID appends what makes two sets of claims the same user, for sessions, holds and limits:
// the issuer and the subject, or with no subject all of the claims.
func AppendUserID(dst []byte, user Claims) []byte {
	if subject := GetSubject(user); subject != "" {
		return strictjson.AppendQuote(append(strictjson.Append(dst, user["iss"]), ' '), subject)
	}
	return strictjson.Append(dst, user)
}
