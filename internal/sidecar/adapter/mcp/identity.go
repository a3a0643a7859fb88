package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// metaPrefix starts the keys of _meta that are addressed to the sidecar.
const metaPrefix = "toolremit.dev"

const metaUserToken = metaPrefix + "/userToken"

// metaHeaders maps those keys to the headers that they stand for. Some frameworks can set _meta for each call, but
// not headers.
var metaHeaders = map[string]string{
	metaPrefix + "/user":    podconfig.HeaderUser,
	metaUserToken:           podconfig.HeaderUserToken,
	metaPrefix + "/session": podconfig.HeaderSession,
	metaPrefix + "/wait":    podconfig.HeaderWait,
}

// moveMetaToHeaders removes the sidecar's keys from the request's _meta, so that they are neither forwarded nor
// recorded, and sets their headers. It reports whether there were any.
func (r *clientRequest) moveMetaToHeaders() (found bool, err error) {
	raw := r.Members.Get("_meta")
	if r.IsResponse() || !bytes.Contains(raw, []byte(metaPrefix)) && !bytes.Contains(raw, []byte(`\u`)) {
		return false, nil
	}
	var kept strictjson.Object
	header := r.header.Clone()
	for _, member := range parseObject(raw) {
		if !strings.HasPrefix(strings.ToLower(member.Name), metaPrefix+"/") {
			kept = append(kept, member)
			continue
		}
		found, err = true, cmp.Or(err, setHeaderFromMeta(header, member))
	}
	if found {
		r.header, r.hasMetaIdentity = header, true
		r.Members.Set("_meta", kept.Encode())
		r.SetMembers(r.Members)
	}
	return found, err
}

func setHeaderFromMeta(header http.Header, member strictjson.Member) error {
	name := metaHeaders[member.Name]
	value, isString := strictjson.Unquote(member.Value)
	if !isString {
		value = string(member.Value)
	}
	switch {
	case name == "":
		return fmt.Errorf("the key %.100q is none of %q", member.Name, slices.Sorted(maps.Keys(metaHeaders)))
	case strictjson.IsAbsent(member.Value):
	case header[name] != nil && !slices.Equal(header[name], []string{value}):
		return fmt.Errorf("the key %q differs from the %s header", member.Name, name)
	default:
		header[name] = []string{value}
	}
	return nil
}

// copyIdentityHeaders returns the headers from which the request's caller can be identified again.
func (r *clientRequest) copyIdentityHeaders() http.Header {
	header := http.Header{}
	for _, name := range metaHeaders {
		copyHeader(header, r.header, name)
	}
	copyHeader(header, r.header, gatewayapi.HeaderSidecarUsers)
	return header
}

// setCallerFromHeader makes the request that of the caller whom header identifies. A shared client sends a response or
// a cancellation outside the call that it belongs to, and so without that call's user.
func (a *serverAccess) setCallerFromHeader(ctx context.Context, header http.Header) {
	a.setCaller(a.enforcer.IdentifyCaller(ctx, header))
	a.user = a.caller.Scope().User
}

// mayActFor reports whether the caller may answer or cancel a request of user: it is that user, or names none.
func (a *serverAccess) mayActFor(user string) bool { return a.user == user || a.user == "" }
