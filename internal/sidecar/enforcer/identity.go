package enforcer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/jwtverify"
	"toolremit.dev/toolremit/internal/shared/secretmask"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer/internal/credential"
)

// The size limits of the identity headers.
const (
	maxNameBytes   = 256
	maxClaimsBytes = 16 << 10
)

var traceparentPattern = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// isTraceparent reports whether text is valid under W3C Trace Context, which excludes version ff and all-zero IDs.
func isTraceparent(text string) bool {
	return text != "" && traceparentPattern.MatchString(text) &&
		text[:2] != "ff" && strings.Trim(text[3:35], "0") != "" && strings.Trim(text[36:52], "0") != ""
}

var signedJWTPattern = regexp.MustCompile(`^e[wy][\w-]+\.e[wy][\w-]+\.[\w-]{43}[\w-]*$`)

// identity is the user and the session that a request's headers name.
type identity struct {
	// policyCaller has no Now and no Labels. Only a call's rules and guardrails read those, so the Authorizer sets
	// them.
	policyCaller policy.Caller
	scope        ledgerapi.Scope
	verifiedUser *credential.User
	// masker masks the agent's credentials and the user's token.
	masker secretmask.Masker
	// The remaining fields are copied into audit records.
	user, trace          string
	claims, headerClaims strictjson.Raw
}

// getFirstHeader is Header.Get for a name that is already canonical.
func getFirstHeader(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (id *identity) readHeaders(
	ctx context.Context, header http.Header, state *policyState, now func() time.Time,
) error {
	for _, name := range [...]string{podconfig.HeaderSession, podconfig.HeaderUser, podconfig.HeaderUserToken} {
		if values := header[name]; len(values) > 1 || len(values) == 1 && len(values[0]) > maxClaimsBytes {
			return fmt.Errorf("the %s header must be given once, in at most %d bytes", name, maxClaimsBytes)
		}
	}
	token := getFirstHeader(header, podconfig.HeaderUserToken)
	if scheme, rest, _ := strings.Cut(token, " "); rest != "" && strings.EqualFold(scheme, "Bearer") {
		token = rest
	}
	// The caller controls token, and masking hides it from approvers, records and redaction. So it is masked
	// only if it is verified below, where a failure denies the call, or if it has the syntax of a signed JWT.
	if token != "" && (state.policy.ExpectsUserToken() || signedJWTPattern.MatchString(token)) {
		id.masker = id.masker.WithSecrets(token)
	}
	if session := getFirstHeader(header, podconfig.HeaderSession); session != "" {
		session = decodeLatin1(session)
		if err := checkName("the "+podconfig.HeaderSession+" header", session); err != nil {
			return err
		}
		id.scope.Session = id.masker.MaskString(session)
	}
	if claims := getFirstHeader(header, podconfig.HeaderUser); claims != "" && state.policy.TrustsHeader() {
		if err := id.parseHeaderClaims(claims); err != nil {
			return err
		}
	}
	if token != "" && state.policy.ExpectsUserToken() {
		return id.verifyUserToken(ctx, token, state.verifiers, now())
	}
	return nil
}

func checkName(subject, name string) error {
	if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s must be text of at most %d bytes, without control characters", subject, maxNameBytes)
	}
	return nil
}

func (id *identity) parseHeaderClaims(text string) error {
	raw, err := decodeClaimsHeader(text)
	if err != nil {
		return fmt.Errorf("the %s header cannot be decoded: %w", podconfig.HeaderUser, err)
	}
	value, err := strictjson.Decode(raw)
	if err != nil {
		return fmt.Errorf("the %s header is not JSON: %w", podconfig.HeaderUser, err)
	}
	claims, ok := value.(map[string]any)
	if !ok {
		return fmt.Errorf("the %s header must be a JSON object of claims", podconfig.HeaderUser)
	}
	user := policy.GetSubject(claims)
	if err := checkName("the user's sub", user); err != nil {
		return err
	}
	id.policyCaller.Claimed = claims
	id.claims = raw
	id.user = user
	id.addUserToScope("header:", claims)
	return nil
}

// addUserToScope scopes the caller's sessions and holds to user. A request can have one user from each
// identity header, which source names.
func (id *identity) addUserToScope(source string, user policy.Claims) {
	key := append(make([]byte, 0, 64), id.scope.User...)
	key = append(key, source...)
	id.scope.User = boundKeyLength(string(policy.AppendUserID(key, user)))
}

// boundKeyLength replaces a caller-controlled key that exceeds maxNameBytes with its digest.
func boundKeyLength(key string) string {
	if len(key) > maxNameBytes {
		return strictjson.ComputeDigest([]byte(key))
	}
	return key
}

// verifyUserToken fails unless a role accepts token: an invalid token never falls back to an anonymous call.
func (id *identity) verifyUserToken(ctx context.Context, token string, verifiers []roleVerifier, now time.Time) error {
	var accepted *jwtverify.Identity
	cause := jwtverify.ErrOtherIssuer
	for _, verifier := range verifiers {
		verified, err := verifier.Verify(ctx, token, now)
		if errors.Is(err, jwtverify.ErrKeysUnavailable) {
			// The role may apply to this user, and then its limits would apply too.
			return err
		}
		if err != nil {
			if !errors.Is(err, jwtverify.ErrOtherIssuer) {
				cause = err
			}
			continue
		}
		if accepted == nil {
			accepted = verified
			id.policyCaller.Verified = map[string]policy.Claims{}
		}
		for _, role := range verifier.roles {
			id.policyCaller.Verified[role] = verified.Claims
		}
	}
	if accepted == nil {
		return fmt.Errorf("the %s header is invalid: %w", podconfig.HeaderUserToken, cause)
	}
	if err := checkName("the user's sub", accepted.Subject); err != nil {
		return err
	}
	id.verifiedUser = &credential.User{Issuer: accepted.Issuer, Subject: accepted.Subject, Token: token}
	id.user = accepted.Subject
	id.headerClaims = id.claims
	id.claims = accepted.Raw
	id.addUserToScope("jwt:", accepted.Claims)
	return nil
}

// maskPayload returns data in the form that a record stores, with credentials and the user's token masked.
func (id *identity) maskPayload(data []byte, isJSON bool, limit int) strictjson.Raw {
	if len(data) == 0 {
		return nil
	}
	masked := id.masker.MaskBytes(data)
	if isJSON && &masked[0] != &data[0] {
		isJSON = strictjson.Raw(masked).IsValid() // A secret may have been outside a JSON string.
	}
	return audit.EncodePayload(masked, isJSON, limit)
}

// sanitizeName masks and truncates a caller-controlled name, and replaces invalid UTF-8 and NUL bytes.
func (id *identity) sanitizeName(name string) string {
	name = id.masker.MaskString(name)
	return strings.ReplaceAll(strings.ToValidUTF8(name[:min(len(name), 2*maxNameBytes)], "\uFFFD"), "\x00", "\uFFFD")
}
