package enforcer

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/secretmask"
)

const (
	// retiredMaskDuration is how long a Secret's value is still masked once no permission has it.
	retiredMaskDuration = 24 * time.Hour
	// maxRetiredBytes bounds the total size of retired values, since each policy edit renews every issued token.
	maxRetiredBytes = 1 << 20
)

// secretMasks holds the maskers for the values that responses and records must not contain.
type secretMasks struct {
	masker secretmask.Masker
	// base64Maskers has a masker for the Base64 encodings of each permission's credential. Each costs several
	// searches, so it applies only to the responses to that permission's calls.
	base64Maskers map[string]secretmask.Masker
	// retired has the credentials that were replaced or removed, but may still be valid and be echoed by a
	// server. It is sorted by descending expiry.
	retired []feedapi.Credential
}

// withCredentials returns the maskers for the credentials in current, and retires those in previous.
func (s secretMasks) withCredentials(previous, current map[string]feedapi.Credential, now time.Time) secretMasks {
	next := secretMasks{base64Maskers: map[string]secretmask.Masker{}}
	var values []string
	masked := map[string]bool{"": true}
	for permission, credential := range current {
		if credential.Expires.IsZero() {
			next.base64Maskers[permission] = secretmask.NewBase64Masker(credential.Value)
		} else {
			next.base64Maskers[permission] = secretmask.NewBase64TokenMasker(credential.Value)
		}
		values = append(values, credential.Value)
		masked[credential.Value] = true
	}
	candidates := slices.Clone(s.retired)
	for _, credential := range previous {
		if credential.Expires.IsZero() {
			credential.Expires = now.Add(retiredMaskDuration)
		}
		candidates = append(candidates, credential)
	}
	slices.SortFunc(candidates, func(a, b feedapi.Credential) int { return b.Expires.Compare(a.Expires) })
	remainingBytes := maxRetiredBytes
	for _, credential := range candidates {
		if !masked[credential.Value] && credential.Expires.After(now) && len(credential.Value) <= remainingBytes {
			next.retired = append(next.retired, credential)
			remainingBytes -= len(credential.Value)
			values = append(values, credential.Value)
			masked[credential.Value] = true
		}
	}
	next.masker = secretmask.Masker{}.WithSecrets(values...)
	return next
}
