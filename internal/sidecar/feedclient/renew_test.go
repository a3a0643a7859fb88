package feedclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// serveUserTokens responds to each TokenRequest with a numbered token that expires after 15 minutes.
func serveUserTokens(f *fixture, conn net.Conn) {
	decoder := json.NewDecoder(conn)
	for tokenCount := 0; ; {
		var message feedapi.SidecarMessage
		if decoder.Decode(&message) != nil {
			return
		}
		if message.TokenRequest != nil {
			tokenCount++
			token := feedapi.Credential{Value: fmt.Sprint("user-", tokenCount), Expires: f.now().Add(15 * time.Minute)}
			_, _ = conn.Write(feedapi.EncodeLine(
				feedapi.ManagerMessage{TokenResponse: &feedapi.TokenResponse{
					ID: message.TokenRequest.ID, Credential: token,
				}},
			))
		}
	}
}

func TestRecentUserTokenStaysValidDuringTenMinuteManagerOutage(t *testing.T) {
	f := newFixture(t)
	conn := <-f.streams
	go serveUserTokens(f, conn)
	sendSnapshot := func(agentToken string) {
		permission := newObjectMessage(feedapi.KindPermission, "read", `{"server": "crm"}`)
		snapshot := &feedapi.EncodedSnapshot{
			Version: "1", Objects: []string{permission.Object.Digest},
			Credentials: map[string]feedapi.Credential{"read": {Value: agentToken}},
		}
		_, err := conn.Write(append(
			feedapi.EncodeLine(permission), feedapi.EncodeLine(feedapi.ManagerMessage{Snapshot: snapshot})...,
		))
		testutil.RequireNoError(t, err)
		<-f.snapshots
	}
	user := feedapi.User{Issuer: "https://id.example.com", Subject: "alice"}
	expectToken := func(expected string) {
		t.Helper()
		if token, err := f.IssueUserToken(t.Context(), "read", user); token.Value != expected || err != nil {
			t.Fatalf("got %q and %v, expected %q", token.Value, err, expected)
		}
	}
	sendSnapshot("agent-1")
	expectToken("user-1")

	// The manager renews the agent's token 8 minutes after the user's last call, and then becomes unavailable.
	f.elapsed.Store(int64(8 * time.Minute))
	sendSnapshot("agent-2")
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if cached, _ := f.userTokens.Peek(userTokenKey{"1", "read", user}); cached.Value == "user-2" {
			break
		}
	}
	conn.Close()
	f.elapsed.Store(int64(18 * time.Minute))
	expectToken("user-2")
}

func TestTokenRequestsDoNotWaitAgainAfterATimeout(t *testing.T) {
	c := &Client{streamReplaced: make(chan struct{}), issueTimedOut: true}
	if _, err := c.requestUserToken(feedapi.TokenRequest{}); !errors.Is(err, errUnreachable) {
		t.Errorf("got %v, expected %v", err, errUnreachable)
	}
	c.replaceStream(nil)
	if c.issueTimedOut {
		t.Error("issueTimedOut is true after the stream was replaced, expected false")
	}
}
