package mcp

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/json/v2"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// Replicated is an Adapter whose sessions can continue in another process that has the same key. The session id that
// a client gets is the encrypted state of its session, so a client can neither read nor choose the server's own id.
type Replicated struct {
	*Adapter
	aead cipher.AEAD
}

// NewReplicated wraps adapter, which must be unused. Adapters of different agents must have different keys.
func NewReplicated(adapter *Adapter, key [32]byte) *Replicated {
	block, _ := aes.NewCipher(key[:])              // It fails only for another key size.
	aead, _ := cipher.NewGCMWithRandomNonce(block) // It fails only for another cipher.
	adapter.requestIDPrefix = generateID() + replicaIDSeparator
	return &Replicated{Adapter: adapter, aead: aead}
}

// sessionState is a clientSession and its cookies, as they were when the session was opened.
type sessionState struct {
	ID        string         `json:"i"`
	User      []byte         `json:"u,omitzero"`
	Handshake strictjson.Raw `json:"h"`
	// The other fields are those of clientSession.primary, if HasPrimary is true.
	HasPrimary bool   `json:"s,omitzero"`
	Permission string `json:"p,omitzero"`
	Account    []byte `json:"a,omitzero"`
	Cookies    []byte `json:"c,omitzero"`
}

// Serve implements enforcer.Adapter.
func (a *Replicated) Serve(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server, rest string,
) {
	writer := &sessionWriter{ResponseWriter: w, adapter: a, server: server}
	if values := r.Header[mcp.HeaderSession]; len(values) == 1 && values[0] != "" {
		writer.sealedID = values[0]
		if writer.id = a.restoreSession(server, values[0]); writer.id == "" {
			x := &exchange{adapter: a.Adapter, access: a.newServerAccess(caller, server)}
			x.request, x.out.w = newClientRequest(r.Method, r.Header), w
			defer x.out.close()
			x.rejectRequest(http.StatusNotFound, "The session is unknown. Open a new one.")
			return
		}
		r.Header[mcp.HeaderSession] = []string{writer.id}
	}
	a.Adapter.Serve(writer, r, caller, server, rest)
}

// sealSession returns the id under which a client knows the session id, or "" if there is no such session.
func (a *Replicated) sealSession(server *policy.Server, id string) string {
	session, ok := a.sessions.clients.Peek(sessionKey{server.Name, id})
	if !ok {
		return ""
	}
	state := sessionState{ID: id, User: []byte(session.user), Handshake: session.handshake}
	if primary := session.primary; primary != nil {
		state.HasPrimary, state.Permission, state.Account = true, primary.permission, []byte(primary.account)
		if jar, ok := a.cookies.jars.Peek(buildSessionCookieKey(server, primary)); ok {
			state.Cookies = []byte(jar.FormatHeader())
		}
	}
	plaintext, err := json.Marshal(state)
	if err != nil {
		return ""
	}
	sealed := a.aead.Seal(nil, nil, plaintext, []byte(server.Name)) //nolint:gosec // The AEAD generates the nonce.
	return base64.RawURLEncoding.EncodeToString(sealed)
}

// restoreSession stores the session of sealedID unless it is known, and returns its id, or "" if sealedID is invalid.
func (a *Replicated) restoreSession(server *policy.Server, sealedID string) string {
	if strings.HasPrefix(sealedID, ownIDPrefix) {
		// The sidecar answered the handshake itself, while it relayed nothing. Such an id names no session at the
		// server.
		return sealedID
	}
	data, err := base64.RawURLEncoding.DecodeString(sealedID)
	if err == nil {
		data, err = a.aead.Open(nil, nil, data, []byte(server.Name))
	}
	var state sessionState
	if err != nil || json.Unmarshal(data, &state) != nil {
		return ""
	}
	key := sessionKey{server.Name, state.ID}
	if a.sessions.clients.Contains(key) {
		return state.ID
	}
	session := &clientSession{user: string(state.User), handshake: state.Handshake}
	if state.HasPrimary {
		session.primary = &upstreamSession{permission: state.Permission, account: string(state.Account)}
		if !strings.HasPrefix(state.ID, ownIDPrefix) {
			session.primary.id = state.ID
		}
	}
	if len(state.Cookies) > 0 {
		jar := new(mcp.CookieJar)
		header := http.Header{"Set-Cookie": strings.Split(string(state.Cookies), "; ")}
		jar.StoreCookies(&http.Response{Header: header}, "")
		a.cookies.jars.Add(buildSessionCookieKey(server, session.primary), jar)
		a.cookies.isUsed.Store(true)
	}
	getOrAddEntry(a.sessions.clients, key, session)
	return state.ID
}

func buildSessionCookieKey(server *policy.Server, session *upstreamSession) cookieKey {
	return cookieKey{server: buildServerKey(server), session: session, account: session.account}
}

// sessionWriter replaces the session id in a response with its sealed form.
type sessionWriter struct {
	http.ResponseWriter
	adapter *Replicated
	server  *policy.Server
	// id is the request's session, which the client named as sealedID.
	id, sealedID string
	isSealed     bool
}

func (w *sessionWriter) sealHeader() {
	if w.isSealed {
		return
	}
	w.isSealed = true
	id, sealedID := w.Header().Get(mcp.HeaderSession), w.sealedID
	if id != w.id {
		sealedID = w.adapter.sealSession(w.server, id)
	}
	w.Header().Del(mcp.HeaderSession)
	if id != "" && sealedID != "" {
		w.Header().Set(mcp.HeaderSession, sealedID)
	}
}

func (w *sessionWriter) WriteHeader(status int) {
	w.sealHeader()
	w.ResponseWriter.WriteHeader(status)
}

func (w *sessionWriter) Write(data []byte) (int, error) {
	w.sealHeader()
	return w.ResponseWriter.Write(data)
}

// FlushError is for http.ResponseController.
func (w *sessionWriter) FlushError() error {
	w.sealHeader()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// replicaIDSeparator ends Adapter.requestIDPrefix.
const replicaIDSeparator = "#"

// getUpstreamID returns the id that is sent to the server for the request id of a client. Servers route a
// response by its id, and inFlightRegistry knows only this process's requests. So each process has ids of its own:
// otherwise a request through another one could receive this one's result without its redactions.
func (a *Adapter) getUpstreamID(request *clientRequest, id strictjson.Raw) strictjson.Raw {
	if a.requestIDPrefix == "" || request.session == "" || id == nil {
		return id
	}
	return strictjson.Quote(a.requestIDPrefix + string(id))
}

// getClientID is the inverse of getUpstreamID, also for an id from another process.
func (a *Adapter) getClientID(id strictjson.Raw) strictjson.Raw {
	if a.requestIDPrefix == "" {
		return id
	}
	text, _ := strictjson.Unquote(id)
	prefix, original, _ := strings.Cut(text, replicaIDSeparator)
	if clientID := strictjson.Raw(original); strings.HasPrefix(prefix, ownIDPrefix) && clientID.IsValid() {
		return clientID
	}
	return id
}

// withUpstreamID returns message, which is request's, with the id from getUpstreamID.
func (a *Adapter) withUpstreamID(request *clientRequest, message *mcp.Message) *mcp.Message {
	if a.requestIDPrefix == "" || message == nil {
		return message
	}
	changed := *message
	if id := message.Members.Get("requestId"); message.Method == "notifications/cancelled" && id != nil {
		members := append(strictjson.Object(nil), message.Members...)
		members.Set("requestId", a.getUpstreamID(request, id))
		changed.SetMembers(members)
	} else if message.IsRequest() {
		changed.ID = a.getUpstreamID(request, message.ID)
	}
	return &changed
}

// ReadIdentityHeader returns header with the identity from the _meta of the message in body, or nil if that has none.
func ReadIdentityHeader(header http.Header, body []byte) http.Header {
	if !bytes.Contains(body, []byte(metaPrefix)) && !bytes.Contains(body, []byte(`\u`)) {
		return nil
	}
	message, err := mcp.Parse(body)
	if err != nil {
		return nil
	}
	request := clientRequest{Message: message, header: header}
	if found, err := request.moveMetaToHeaders(); !found || err != nil {
		return nil
	}
	return request.header
}
