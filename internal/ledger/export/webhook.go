package export

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
)

// Webhook sends hold notifications as messages that Slack's incoming webhooks accept, signed as Standard Webhooks are.
type Webhook struct {
	endpoint
	key []byte
}

// NewWebhook returns a Webhook. A secret that starts with whsec_ is the key in base64; any other is the key itself.
func NewWebhook(address, secret string) (*Webhook, error) {
	target, err := newEndpoint(address, "")
	secret = strings.TrimSpace(secret)
	key := []byte(secret)
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok && err == nil {
		key, err = base64.StdEncoding.DecodeString(encoded)
	}
	if err == nil && len(key) == 0 {
		err = errors.New("the signing secret is empty")
	}
	return &Webhook{endpoint: target, key: key}, err
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

type slackBlock struct {
	Type   string      `json:"type"`
	Text   *slackText  `json:"text,omitzero"`
	Fields []slackText `json:"fields,omitzero"`
}

// slackEscapes are the three characters that Slack reads as markup even in plain text.
var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// newPlainText truncates text so that its escaped form fits Slack's limit of 2,000 characters for a field.
func newPlainText(text string) slackText {
	if runes := []rune(text); len(runes) > 390 {
		text = string(runes[:390]) + "…"
	}
	return slackText{Type: "plain_text", Text: slackEscapes.Replace(text)}
}

// encodeMessage omits the arguments: they may be confidential, and a part of them would mislead.
// Only names that Kubernetes has validated appear outside plain_text.
func encodeMessage(hold *store.Hold) ([]byte, error) {
	call := hold.ToDisplay()
	namespace := hold.Agent.Namespace
	headline := fmt.Sprintf("Agent %s has a call that waits for approval: %s", hold.GetAgent(), hold.ID)
	fields := []slackText{newPlainText("Tool: " + call.Tool), newPlainText("Server: " + call.Server),
		newPlainText("Action: " + string(call.Action)),
		newPlainText("Expires: " + hold.Expires.UTC().Format(time.RFC3339))}
	if call.User != "" {
		fields = append(fields, newPlainText("User: "+call.User))
	}
	return json.Marshal(map[string]any{
		"text": headline, "unfurl_links": false, "unfurl_media": false,
		"blocks": []slackBlock{
			{Type: "section", Text: new(newPlainText(headline)), Fields: fields},
			{
				Type: "section",
				Text: new(newPlainText(fmt.Sprintf("Read the whole call and answer: remit approve -n %s %s", namespace,
					hold.ID))),
			},
		},
		"toolremit": map[string]any{
			"type":           "hold.created",
			"id":             hold.ID,
			"namespace":      namespace,
			"serviceAccount": call.ServiceAccount,
			"user":           call.User,
			"server":         call.Server,
			"tool":           call.Tool,
			"action":         call.Action,
			"expires":        hold.Expires,
		},
	}, json.Deterministic(true))
}

func (w *Webhook) sendNotification(ctx context.Context, hold *store.Hold) error {
	body, err := encodeMessage(hold)
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	signature := hmac.New(sha256.New, w.key)
	fmt.Fprintf(signature, "%s.%s.%s", hold.ID, timestamp, body)
	_, err = w.postBody(ctx, body,
		map[string]string{"Content-Type": "application/json", "Webhook-Id": hold.ID, "Webhook-Timestamp": timestamp,
			"Webhook-Signature": "v1," + base64.StdEncoding.EncodeToString(signature.Sum(nil))})
	return err
}
