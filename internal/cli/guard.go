package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/guard"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
)

type guardOptions struct {
	config           guard.Config
	agents           []string
	listen, upstream string
	maxSessions      int
	paths            *[]string
}

func (a *app) newGuardCommand() *cobra.Command {
	var o guardOptions
	cmd := &cobra.Command{
		Use:   "guard --audience URL --agent NAMESPACE/SERVICEACCOUNT (--upstream URL | -- COMMAND [ARG...])",
		Short: "Proxy a tool server, and admit only issued tokens",
		Long: `Run a reverse proxy for a tool server. Only the issued tokens of the listed agents are accepted, and each
call is limited to the tools and actions in its token.

The server is an MCP server at --upstream, or a stdio MCP server that is run once for each session.
For an HTTP API at --upstream, give its ToolServer with -f: it maps requests to tools.
GET /healthz needs no token.`,
		Example: `  remit guard --audience http://crm.sales.svc:8080/mcp --agent sales/assistant \
    --upstream http://127.0.0.1:9000/mcp
  remit guard --audience http://files.ops.svc:8080/mcp --agent ops/sre-agent -- mcp-server-filesystem /data`,
		RunE: func(cmd *cobra.Command, command []string) error { return a.runGuard(cmd.Context(), o, command) },
	}
	o.paths = addFilenameFlag(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar((*[]string)(&o.config.Tokens.Audiences), "audience", nil,
		"The url of this server's ToolServer, exactly as it is written there; may be repeated")
	flags.StringSliceVar(&o.agents, "agent", nil,
		"An agent to admit, as NAMESPACE/SERVICEACCOUNT or NAMESPACE/*; may be repeated")
	flags.StringVar(&o.config.Tokens.Issuer, "issuer", "http://toolremit-manager.toolremit-system.svc",
		"The issuer of the tokens")
	flags.StringVar(&o.config.Tokens.JWKSURL, "jwks-url", "",
		"Where the issuer's keys are (default: found through the issuer)")
	flags.StringVar(&o.listen, "listen", ":8080", "The address to serve on")
	flags.StringVar(&o.upstream, "upstream", "", "The server's own URL, which nothing else should be able to reach")
	flags.IntVar(&o.maxSessions, "max-sessions", 16, "How many processes of a stdio server may run at once")
	_ = cmd.MarkFlagRequired("audience")
	_ = cmd.MarkFlagRequired("agent")
	return cmd
}

func (a *app) runGuard(ctx context.Context, o guardOptions, command []string) error {
	for _, text := range o.agents {
		agent, err := simulate.ParseAgent(text, "")
		if err != nil || agent.Namespace == guard.AnyAgent {
			return fmt.Errorf("--agent %q must be NAMESPACE/SERVICEACCOUNT or NAMESPACE/*", text)
		}
		o.config.Agents = append(o.config.Agents, agent)
	}
	if _, err := parseHTTPURL("issuer", o.config.Tokens.Issuer); err != nil {
		return err
	}
	o.config.Log = slog.New(slog.NewTextHandler(a.ErrOut, nil))
	heapLimit := memory.DetectHeapLimit()
	debug.SetMemoryLimit(heapLimit)
	var outputHeapLimit int64
	if len(command) > 0 {
		o.config.HeapLimit, outputHeapLimit = guard.SplitHeapLimit(heapLimit)
	}
	tokenGuard := guard.New(o.config)

	switch {
	case (o.upstream == "") == (len(command) == 0):
		return errors.New("give either --upstream URL, or -- and the command of a stdio server")
	case o.upstream != "":
		handler, err := a.newUpstreamHandler(tokenGuard, o)
		if err != nil {
			return err
		}
		return serveGuard(ctx, o, tokenGuard, handler)
	case len(*o.paths) > 0:
		return errors.New("-f is the catalog of an HTTP API, and needs --upstream")
	case o.maxSessions < 1:
		return errors.New("--max-sessions must be at least 1")
	}
	if _, err := exec.LookPath(command[0]); err != nil {
		return err
	}
	stdio := &guard.Stdio{
		Command: command, MaxSessions: o.maxSessions, Stderr: a.ErrOut, Log: o.config.Log, HeapLimit: outputHeapLimit,
	}
	defer stdio.Close()
	return serveGuard(ctx, o, tokenGuard, tokenGuard.NewMCPHandler(stdio))
}

func (a *app) newUpstreamHandler(tokenGuard *guard.Guard, o guardOptions) (http.Handler, error) {
	upstream, err := parseHTTPURL("upstream", o.upstream)
	if err != nil {
		return nil, err
	}
	if len(*o.paths) == 0 {
		return tokenGuard.NewMCPHandler(guard.Upstream{URL: upstream}), nil
	}
	set, err := a.loadManifests(*o.paths)
	if err != nil {
		return nil, err
	}
	servers := set.ListAllServers()
	for i, object := range servers {
		if object.Spec.Protocol == v1alpha1.ProtocolHTTP &&
			slices.Contains(o.config.Tokens.Audiences, object.Spec.URL) {
			server := policy.Compile(policy.Agent{}, policy.Objects{Servers: servers[i : i+1]}).Server(object.Name)
			if server != nil {
				return tokenGuard.NewAPIHandler(server, upstream), nil
			}
		}
	}
	return nil, errors.New("-f has no valid HTTP ToolServer whose url is an --audience; an MCP server needs no " +
		"-f, and remit lint finds what is invalid")
}

func parseHTTPURL(flag, text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("--%s %q must be an http or https URL", flag, text)
	}
	return parsed, nil
}

func serveGuard(ctx context.Context, o guardOptions, tokenGuard *guard.Guard, handler http.Handler) error {
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return err
	}
	ctx = withSignalCancel(ctx)
	o.config.Log.Info("guarding", "address", listener.Addr().String(), "agents", strings.Join(o.agents, ","))
	return tokenGuard.Serve(ctx, handler, listener)
}
