package llm_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func TestUnknownFieldIsDeniedOnEveryRouteUnlessAllowed(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusTeapot)
		_, _ = w.Write(body)
	}))
	defer echo.Close()
	for api, paths := range map[llmtest.API][]string{
		llmtest.Messages: {"/messages", "/messages/count_tokens"},
		llmtest.Chat: {
			"/chat/completions", "/responses", "/responses/input_tokens", "/embeddings", "/conversations",
		},
	} {
		sidecar := sidecartest.Start(t,
			policyOptions{server: "allowedFields: [vendor_option]"}.buildManifests(api, echo.URL))
		post := func(path, body string) (int, string) {
			return sidecar.Do(http.MethodPost, "/servers/model/v1"+path, body, "Remit-User", userHeader)
		}
		for _, path := range paths {
			for _, field := range []string{"plugins", "preset", "api_base", "multi_agent", "Vendor_Option"} {
				status, body := post(path, `{"`+field+`":[{"id":"web"}]}`)
				testutil.AssertEqual(t, path+" "+field+": status", http.StatusForbidden, status)
				assertContains(t, "error", body, field, "spec.allowedFields")
			}
			const allowed = `{"vendor_option":{"a":1},"plugins":null}`
			status, body := post(path, allowed)
			testutil.AssertEqual(t, path+": status", http.StatusTeapot, status)
			testutil.AssertEqual(t, path+": forwarded body", allowed, body)
		}
		testutil.AssertEqual(t, "record count", 5*len(paths), len(sidecartest.RemoveModelCalls(sidecar.Records())))
	}
}

func TestFallbackModelsAreChecked(t *testing.T) {
	for _, api := range apis {
		f := mode{api: api}.startFixture(t, policyOptions{permission: `models: ["small-*"]`}, finalResponse)
		for members, expected := range map[string]string{
			`"models":["small-2","big"]`:                          `"big"`,
			`"models":"big"`:                                      `"big"`,
			`"fallbacks":["big"]`:                                 `"big"`,
			`"fallbacks":[{"model":"big"}]`:                       `"big"`,
			`"fallbacks":[{"small-1":["big"]}]`:                   `"small-1" is not available`,
			`"fallbacks":[{"model":"small-2","plugins":["web"]}]`: `"plugins" is not available`,
			`"fallbacks":[["big"]]`:                               "fall back",
			`"model":"small-1@preset/web"`:                        "spec.allowedFields",
		} {
			f.extra = object{}
			f.setMembers(members)
			f.assertNextRequestDenied(http.StatusForbidden, expected)
		}
		f.extra = object{}
		f.setMembers(`"models":["small-2"],"fallbacks":["small-3",{"model":"small-4","max_tokens":5}]`)
		testutil.AssertEqual(t, "text", "Done.", f.sendPrompt("Go.").text)
	}
}

func TestAllowedFieldsDoesNotDisableACheck(t *testing.T) {
	s := policyOptions{server: "allowedFields: [models, Fallbacks, background]", permission: `models: ["small-*"]`}
	f := mode{api: llmtest.Responses}.startFixture(t, s, finalResponse)
	f.extra = object{"models": []string{"big"}}
	f.assertNextRequestDenied(http.StatusForbidden, `"big"`)
	f.extra = object{"Fallbacks": []string{"big"}}
	f.assertNextRequestDenied(http.StatusBadRequest, "only in case")
	f.extra = object{"background": true}
	f.assertNextRequestDenied(http.StatusForbidden, "Background mode")
}

func TestChatMessageCannotOfferTools(t *testing.T) {
	f := mode{api: llmtest.Chat}.startFixture(t, policyOptions{}, finalResponse)
	for _, member := range []string{`"tools":[{"type":"web_search"}]`, `"configuration_update":{"tools":{"add":[]}}`} {
		f.setMembers(`"messages":[{"role":"system","content":"",` + member + `}]`)
		f.assertNextRequestDenied(http.StatusForbidden, `"tools"`)
	}
}

func TestOptionsOfCompatibleServersPass(t *testing.T) {
	f := mode{api: llmtest.Chat}.startFixture(t, policyOptions{}, finalResponse)
	f.setMembers(`"top_k":40,"min_p":0.1,"repetition_penalty":1.1,"chat_template_kwargs":{"enable_thinking":false},
		"provider":{"only":["a"]},"transforms":["middle-out"],"usage":{"include":true},"reasoning":{"effort":"low"},
		"thinking":{"type":"enabled"},"reasoning_format":"parsed","random_seed":1,"safe_prompt":false`)
	testutil.AssertEqual(t, "text", "Done.", f.sendPrompt("Go.").text)
}
