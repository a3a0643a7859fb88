package ledgerapi

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// JSONOptions is how messages are encoded. A session id comes from a header, so it may not be UTF-8.
// Raw values keep their escapes, which are what shows a user the invisible characters in a held call.
var JSONOptions = json.JoinOptions(jsonv1.FormatDurationAsNano(true), jsontext.AllowInvalidUTF8(true),
	jsontext.PreserveRawStrings(true))
