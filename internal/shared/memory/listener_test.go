package memory

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// startServer starts a server with a limit of four connections.
func startServer(t *testing.T) *httptest.Server {
	budget := NewBudget(320 << 10)
	deny := func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
	server := httptest.NewUnstartedServer(budget.WrapHandler(http.NotFoundHandler(), deny))
	server.Listener = budget.WrapListener(server.Listener, server.Config)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func openConnection(t *testing.T, server *httptest.Server) net.Conn {
	t.Helper()
	c, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func sendRequest(t *testing.T, c net.Conn, headerValue string) (status int) {
	t.Helper()
	_, _ = io.WriteString(c, "HEAD / HTTP/1.1\r\nHost: test\r\nX-Test: "+headerValue+"\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(c), &http.Request{Method: http.MethodHead})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestIdleConnectionIsClosedToAcceptAnother(t *testing.T) {
	server := startServer(t)
	idle := openConnection(t, server)
	sendRequest(t, idle, "")
	for range 3 {
		openConnection(t, server)
	}
	if status := sendRequest(t, openConnection(t, server), ""); status != http.StatusNotFound {
		t.Errorf("the fifth connection got %d, expected 404", status)
	}
	if _, err := idle.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("reading the idle connection returned %v, expected EOF", err)
	}
}

func TestLargeHeadersAreChargedUntilTheResponse(t *testing.T) {
	c := openConnection(t, startServer(t))
	for _, test := range []struct{ size, expected int }{{50 << 10, 404}, {50 << 10, 404}, {100 << 10, 503}} {
		if status := sendRequest(t, c, strings.Repeat("x", test.size)); status != test.expected {
			t.Errorf("a header of %d bytes got %d, expected %d", test.size, status, test.expected)
		}
	}
}
