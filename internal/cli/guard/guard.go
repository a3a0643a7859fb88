// Package guard is a reverse proxy for a tool server. It accepts only the issued tokens of listed agents, and
// restricts each call to its token's scope. Argument rules are enforced by the sidecar, which alone has the
// tokens.
package guard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/jwtverify"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// HealthPath responds to probes, with no token.
const HealthPath = "/healthz"

// AnyAgent is the ServiceAccount's name that admits all the agents of a namespace.
const AnyAgent = "*"

// Config specifies the tokens and agents that a guard accepts.
type Config struct {
	// Tokens names the manager as the issuer, and the ToolServer's url as the audience.
	Tokens v1alpha1.JWT
	Agents []policy.Agent
	Log    *slog.Logger
	// HeapLimit sizes the memory budget of requests. Zero means the process's limit.
	HeapLimit int64
}

// Guard checks requests for one server.
type Guard struct {
	config   Config
	verifier *jwtverify.Verifier
	budget   *memory.Budget
}

// New returns a Guard. It reads the issuer's keys when it receives the first token.
func New(config Config) *Guard {
	budget := memory.NewBudget(cmp.Or(config.HeapLimit, memory.DetectHeapLimit()))
	return &Guard{
		config:   config,
		verifier: jwtverify.New(config.Tokens, func(string) bool { return true }),
		budget:   budget,
	}
}

// token is a verified issued token.
type token struct {
	agent policy.Agent
	feedapi.Grant
}

// requireToken calls next only for requests that have a listed agent's token.
func (g *Guard) requireToken(next func(http.ResponseWriter, *http.Request, *token)) http.Handler {
	authenticated := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, denial := g.authenticate(r)
		switch {
		case denial == nil:
			next(w, r, token)
		case r.URL.Path == HealthPath && r.Header.Get("Authorization") == "":
			fmt.Fprintln(w, "ok")
		default:
			g.logDenial(r, nil, denial)
			if denial.Status() == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", "Bearer")
			}
			denial.WriteProblem(w)
		}
	})
	return g.budget.WrapHandler(authenticated, func(w http.ResponseWriter, r *http.Request, err error) {
		denial := denial.FromMemoryError(err)
		g.logDenial(r, nil, denial)
		denial.WriteProblem(w)
	})
}

func (g *Guard) authenticate(r *http.Request) (*token, *denial.Denial) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, denial.Newf(policy.Unauthenticated,
			"This server takes only calls that come through an agent's sidecar, with an issued token.")
	}
	identity, err := g.verifier.Verify(r.Context(), bearer, time.Now())
	switch {
	case errors.Is(err, jwtverify.ErrKeysUnavailable):
		return nil, denial.Newf(policy.Unavailable, "The token cannot be checked: %v.", err)
	case errors.Is(err, jwtverify.ErrOtherIssuer):
		return nil, denial.Newf(policy.Unauthenticated, "The token was not issued by %s.", g.config.Tokens.Issuer)
	case err != nil:
		return nil, denial.Newf(policy.Unauthenticated, "The token is refused: %v.", err)
	}
	agent, isAccount := policy.ParseSubject(identity.Subject)
	t := token{agent: agent}
	if err := json.Unmarshal(identity.Raw, &t.Grant); err != nil || !isAccount || identity.Claims["scope"] == nil {
		return nil, denial.Newf(policy.Unauthenticated, "The token is not an issued token.")
	}
	// Every namespace that gets tokens for this server has the same aud, so sub identifies the caller.
	wildcard := policy.Agent{Namespace: t.agent.Namespace, ServiceAccount: AnyAgent}
	if !slices.Contains(g.config.Agents, t.agent) && !slices.Contains(g.config.Agents, wildcard) {
		denial := denial.Newf(policy.Unauthenticated, "This server's guard does not list the agent %s.", t.agent)
		return nil, denial.WithStatus(http.StatusForbidden)
	}
	return &t, nil
}

func (g *Guard) logDenial(r *http.Request, t *token, denial *denial.Denial) {
	fields := []any{"from", r.RemoteAddr, "reason", denial.Reason, "message", denial.Message}
	if t != nil {
		fields = append(fields, "agent", t.agent.String())
	}
	g.config.Log.Warn("refused", fields...)
}

func (t *token) hasScope(scope string) bool {
	for granted := range strings.SplitSeq(t.Scope, " ") {
		if granted == scope {
			return true
		}
	}
	return false
}

// authorizeToolCall returns a denial unless the token allows the call. Any of the tool's scopes suffices: a tool
// has one action, or else Only lists the argument values whose action is in scope.
func (t *token) authorizeToolCall(tool string, arguments strictjson.Raw) *denial.Denial {
	actions := []v1alpha1.Action{v1alpha1.ActionRead, v1alpha1.ActionWrite, v1alpha1.ActionDelete}
	isInScope := func(action v1alpha1.Action) bool { return t.hasScope(policy.FormatScope(tool, action)) }
	if !slices.ContainsFunc(actions, isInScope) {
		return denial.Newf(policy.ToolNotAllowed, "The tool %.128q is outside this call's token.", tool)
	}
	allowedValues, isRestricted := t.Only[tool]
	if !isRestricted {
		return nil
	}
	members, err := strictjson.ParseObject(arguments)
	if err == nil {
		err = members.RejectCaseVariants(allowedValues.Argument)
	}
	if err != nil {
		return denial.Newf(policy.InvalidArguments, "The arguments of %q cannot be read: %v.", tool, err)
	}
	value, isString := strictjson.Unquote(members.Get(allowedValues.Argument))
	if !isString || !slices.Contains(allowedValues.Values, value) {
		return denial.Newf(policy.ActionNotAllowed, "This call's token allows %q only with %s set to one of %q.",
			tool, allowedValues.Argument, allowedValues.Values)
	}
	return nil
}
