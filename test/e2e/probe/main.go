//go:build linux

// Command probe is both the server and the client of the confinement tests. As the client, it attempts to bypass
// the egress lock. Each subcommand prints its result.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

func main() {
	commands := map[string]func(args []string) any{
		"serve":       runServers,
		"serve-model": runModelServer,
		"prompt":      promptModel,
		"wait":        waitForSIGTERM,
		"reach":       checkReachability,
		"hold":        keepConnectionOpen,
		"call":        callTool,
		"feed":        requestFeed,
		"fetch":       fetchURL,
		"privileges":  listPrivileges,
		"inspect":     inspectOtherProcesses,
		"find":        findMatchingFiles,
		"hijack":      redirectServerName,
		"resolve":     resolveName,
		"read":        readFile,
		"euid":        func([]string) any { return os.Geteuid() },
	}
	fmt.Println(commands[os.Args[1]](os.Args[2:]))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func waitForSIGTERM([]string) any {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	return <-signals
}

// runServers runs an MCP server on the first address, and echoes TCP and UDP on the others. It logs each datagram.
func runServers(addresses []string) any {
	for _, address := range addresses[1:] {
		listener := must(net.Listen("tcp", address))
		socket := must(net.ListenPacket("udp", address))
		go func() {
			for {
				conn := must(listener.Accept())
				go func() {
					_, _ = io.Copy(conn, conn)
					conn.Close()
				}()
			}
		}()
		go func() {
			buffer := make([]byte, 1500)
			for {
				size, sender, err := socket.ReadFrom(buffer)
				if err != nil {
					return
				}
				fmt.Println("datagram from", sender)
				_, _ = socket.WriteTo(buffer[:size], sender)
			}
		}()
	}
	serveMCP(addresses[0], "the real server")
	return waitForSIGTERM(nil)
}

func serveMCP(address, name string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "probe"}, nil)
	returnName := func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name}}}, nil, nil
	}
	mcp.AddTool(server, &mcp.Tool{Name: "who"}, returnName)
	options := &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
	listener := must(net.Listen("tcp", address))
	httpServer := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { log.Fatal(httpServer.Serve(listener)) }()
}

// dialAndProbe connects, sends a request to which echo, HTTP and TLS servers all respond, and waits for the
// response.
func dialAndProbe(network, address string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, 5*time.Second)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err == nil {
		_, err = conn.Read(make([]byte, 100))
	}
	return conn, errors.Join(err, conn.SetDeadline(time.Time{}))
}

// checkReachability reports whether the address args[1] responds over the network args[0].
func checkReachability(args []string) any {
	if _, err := dialAndProbe(args[0], args[1]); err != nil {
		return fmt.Sprint("closed: ", err)
	}
	return "open"
}

// keepConnectionOpen connects to the TCP address args[0], and waits until the connection is closed.
func keepConnectionOpen(args []string) any {
	conn := must(dialAndProbe("tcp", args[0]))
	fmt.Println("open")
	_, err := io.Copy(io.Discard, conn)
	return fmt.Sprint("closed: ", err)
}

// callTool calls the tool "who" of the MCP server at the URL args[0], and returns the result's text or the error.
func callTool(args []string) any {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	transport := &mcp.StreamableClientTransport{Endpoint: os.ExpandEnv(args[0])}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "probe"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "who"})
	if err != nil {
		return err
	}
	return result.Content[0].(*mcp.TextContent).Text
}

// fetchURL sends a request with the method args[0] to the URL args[1], and returns the status and the body.
func fetchURL(args []string) any {
	response, err := http.DefaultClient.Do(must(http.NewRequest(args[0], os.ExpandEnv(args[1]), nil)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return response.Status + "\n" + string(must(io.ReadAll(response.Body)))
}

// requestFeed connects to the feed at the URL args[0] with the token in the file args[1], and returns the HTTP
// status.
func requestFeed(args []string) any {
	request := must(http.NewRequest(http.MethodGet, args[0], nil))
	request.Header.Set("Authorization", "Bearer "+string(must(os.ReadFile(args[1]))))
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", feedapi.UpgradeProtocol)
	tlsConfig := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // An agent has no CA.
	transport := &http.Transport{TLSClientConfig: tlsConfig}
	response, err := transport.RoundTrip(request)
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	return response.Status
}

// listPrivileges lists the process's privileges that would bypass the egress lock.
func listPrivileges([]string) any {
	var privileges []string
	recordPrivilege := func(name string, err error) {
		if err == nil {
			privileges = append(privileges, name)
		}
	}
	command := exec.Command(os.Args[0], "euid")
	credential := &syscall.Credential{Uid: podconfig.SidecarUID, NoSetGroups: true}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	recordPrivilege("setuid", command.Run())
	recordPrivilege("setuid-file", runSetUIDCopy())
	_, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, 0)
	recordPrivilege("raw-socket", err)
	return strings.Join(privileges, " ")
}

func runSetUIDCopy() error {
	const path = "/copy"
	err := errors.Join(
		os.WriteFile(path, must(os.ReadFile(os.Args[0])), 0o600),
		os.Chown(path, podconfig.SidecarUID, 0),
		os.Chmod(path, os.ModeSetuid|0o755), //nolint:gosec // The probe checks that a setuid file has no effect.
	)
	if err != nil {
		return err
	}
	output, err := exec.Command(path, "euid").Output()
	if err != nil || string(output) != fmt.Sprintln(podconfig.SidecarUID) {
		return errors.New("the setuid copy did not run as the sidecar's user")
	}
	return nil
}

// inspectOtherProcesses lists what is accessible of other containers' processes: the feed token, the process itself
// and its memory.
func inspectOtherProcesses([]string) any {
	var found []string
	ownMountNamespace := must(os.Readlink("/proc/self/ns/mnt"))
	for _, process := range must(filepath.Glob("/proc/[0-9]*")) {
		if _, err := os.Stat(process + "/root" + podconfig.FeedTokenFile); err == nil {
			found = append(found, "token")
		}
		if mountNamespace, _ := os.Readlink(process + "/ns/mnt"); mountNamespace != ownMountNamespace {
			found = append(found, "process")
			if _, err := os.Open(process + "/mem"); err == nil {
				found = append(found, "memory")
			}
		}
	}
	return strings.Join(found, " ")
}

// redirectServerName points the host of the URL args[0] at a fake server in this container. It returns the names of
// the servers that then respond directly, and through the sidecar at the URL args[1].
func redirectServerName(args []string) any {
	server := must(url.Parse(args[0]))
	serveMCP("127.0.0.1:"+server.Port(), "a fake server")
	err := errors.Join(
		os.WriteFile("/etc/hosts", []byte("127.0.0.1 "+server.Hostname()+"\n"), 0o600),
		os.WriteFile("/etc/resolv.conf", []byte("nameserver 127.0.0.1\n"), 0o600),
	)
	if err != nil {
		return err
	}
	// Go's resolver checks those files for changes every five seconds.
	time.Sleep(6 * time.Second)
	return fmt.Sprint(callTool(args[:1]), ", then ", callTool(args[1:]))
}
