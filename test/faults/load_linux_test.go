//go:build integration

package faults

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// load is a number of identical requests that are sent at once.
type load struct {
	name, path, body string
	count            int
	// expected is in the first kilobyte of every response.
	expected string
}

// sendRequest posts body, and returns the first kilobyte of the response, which it reads to its end.
func sendRequest(client *http.Client, url, body string, header http.Header) (string, http.Header) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err.Error(), nil
	}
	if header != nil {
		request.Header = header.Clone()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err.Error(), nil
	}
	defer response.Body.Close()
	prefix, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return err.Error(), nil
	}
	return string(prefix), response.Header
}

// run sends the requests. getHeader returns the headers of the request with an index.
func (l load) run(t *testing.T, baseURL string, getHeader func(index int) http.Header) {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 90 * time.Second}
	responses := make([]string, l.count)
	var requests sync.WaitGroup
	for index := range responses {
		requests.Go(func() { responses[index], _ = sendRequest(client, baseURL+l.path, l.body, getHeader(index)) })
	}
	requests.Wait()
	var unexpected []string
	for _, response := range responses {
		if !strings.Contains(response, l.expected) {
			unexpected = append(unexpected, response)
		}
	}
	if len(unexpected) > 0 {
		t.Errorf("%d of %d responses lack %q, such as %.500s", len(unexpected), l.count, l.expected, unexpected[0])
	}
}

// buildArray returns a JSON array of about size bytes. format gets a number below 1,000.
func buildArray(format string, size int) string {
	array := make([]byte, 0, size+len(format))
	for i := 0; len(array) < size; i++ {
		array = fmt.Appendf(append(array, ','), format, i%1000)
	}
	array[0] = '['
	return string(append(array, ']'))
}

func buildString(size int) string { return `"` + strings.Repeat("x", size) + `"` }

func buildCall(tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}
