//go:build linux

package main

import (
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// runModelServer runs an MCP server at the address args[0], and at args[1] a model that requires the API key args[2].
func runModelServer(args []string) any {
	server := &http.Server{Addr: args[1], ReadHeaderTimeout: time.Minute}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != args[2] {
			http.Error(w, "wrong API key", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"id":"msg_1","type":"message","role":"assistant","model":"small",
			"content":[{"type":"text","text":"the real model"}],"stop_reason":"end_turn",
			"usage":{"input_tokens":1,"output_tokens":3}}`)
	})
	go func() { must(0, server.ListenAndServe()) }()
	return runServers(args[:1])
}

// promptModel sends a message to the Anthropic API at the base URL args[0], and returns the status and the body.
func promptModel(args []string) any {
	body := strings.NewReader(`{"model":"small","max_tokens":9,"messages":[{"role":"user","content":"Who?"}]}`)
	response, err := http.Post(os.ExpandEnv(args[0])+"/v1/messages", "application/json", body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return response.Status + "\n" + string(must(io.ReadAll(response.Body)))
}
