package cli

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// canIOptions has the flags of can-i.
type canIOptions struct {
	paths                                              *[]string
	agent, server, kind, arguments, user, session, now string
	claims, labels                                     []string
	unverified                                         bool
}

func (a *app) newCanICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "can-i TOOL [NAME=VALUE...]",
		Short: "Explain whether an agent may make a call",
		Long: `Explain, level by level, whether an agent may make a call, from files or else from the cluster.
A VALUE is parsed as JSON if it is valid JSON, unless the tool's schema requires a string there.
Nothing is called or counted. The exit code is 0 for a call that is allowed or held, and 1 for one that is denied.`,
		Example: `  remit can-i get_enrollments student_id=s1002 --user s1001 --claim role=student -f policy/
  remit can-i send_email --agent office/assistant --label untrusted \
    --user '{"sub":"user-1"}' --args '{"to":["a@example.org"]}'`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeTools,
	}
	options := canIOptions{paths: addFilenameFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&options.agent, "agent", "",
		"SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT; needed if the policy has several")
	flags.StringVar(&options.server, "server", "", "The ToolServer; needed if several have the tool")
	flags.StringVar(&options.kind, "kind", "tool",
		"What TOOL names: tool, resource, prompt, feature, model or endpoint")
	flags.StringVar(&options.arguments, "args", "", "The arguments, as a JSON object")
	flags.StringVar(&options.user, "user", "", "The end user: their sub, or all their claims as a JSON object")
	flags.StringArrayVar(&options.claims, "claim", nil,
		"A claim of the user that is text, as NAME=VALUE; may be repeated")
	flags.BoolVar(&options.unverified, "unverified", false,
		"The user comes only in the Remit-User header, with no token")
	flags.StringVar(&options.session, "session", "session-1", "The session's id")
	flags.StringSliceVar(&options.labels, "label", nil, "A label that the session carries; may be repeated")
	flags.StringVar(&options.now, "now", "", "The time of the call, such as 2026-01-05T12:00:00Z; the default is now")
	_ = cmd.RegisterFlagCompletionFunc("agent", a.completeAgents)
	_ = cmd.RegisterFlagCompletionFunc("server", a.completeServers)
	_ = cmd.RegisterFlagCompletionFunc("kind",
		cobra.FixedCompletions(slices.Sorted(maps.Keys(simulate.KindsByName)), cobra.ShellCompDirectiveNoFileComp))
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := a.evaluateCall(cmd.Context(), &options, args[0], args[1:])
		switch {
		case err != nil:
			return err
		case output.isStructured():
			err = output.write(a.Out, result)
		default:
			a.printCanIResult(result)
		}
		switch {
		case err != nil || result.Allowed:
			return err
		case result.Verdict == verdictUnknown:
			return errors.New("the rules allow the call, but you may not read the ToolGuardrails that could deny it")
		}
		return errNegativeResult
	}
	return cmd
}

func (a *app) evaluateCall(
	ctx context.Context, options *canIOptions, name string, pairs []string,
) (*canIResult, error) {
	namespace, err := a.getAgentNamespace(*options.paths, options.agent)
	if err != nil {
		return nil, err
	}
	set, err := a.loadPolicy(ctx, *options.paths, namespace, false)
	if err != nil {
		return nil, err
	}
	id, err := simulate.ResolveAgent(options.agent, namespace, set.Roles)
	if err != nil {
		return nil, fmt.Errorf("--agent: %w", err)
	}
	objects := set.GetObjects(id.Namespace)
	objects.Time, err = time.Parse(time.RFC3339, cmp.Or(options.now, time.Now().Format(time.RFC3339)))
	if err != nil {
		return nil, fmt.Errorf("--now must be a time with its zone, such as 2026-01-05T12:00:00Z, not %q", options.now)
	}
	agent := simulate.Compile(id, objects)
	call, callErr := options.buildCall(agent, name, pairs)
	caller, callerErr := options.buildCaller(agent)
	if err := errors.Join(callErr, callerErr); err != nil {
		return nil, err
	}
	result := explainCall(agent, caller, call)
	if result.Allowed && set.GuardrailsHidden {
		result.Allowed = false
		result.Verdict = verdictUnknown
	}
	return result, nil
}

func (options *canIOptions) buildCall(
	agent *simulate.Agent, name string, pairs []string,
) (call policy.Call, err error) {
	kind, known := simulate.KindsByName[options.kind]
	if !known {
		return call, fmt.Errorf("--kind %q is unknown%s",
			options.kind, textutil.FormatSuggestion(options.kind, slices.Sorted(maps.Keys(simulate.KindsByName))))
	}
	call = policy.Call{Kind: kind, Server: options.server, Name: name}
	if call.Server, err = agent.ResolveServer(call); err != nil {
		return call, err
	}
	if call.Arguments, err = strictjson.DecodeObject([]byte(options.arguments)); err != nil {
		return call, fmt.Errorf("--args must be a JSON object: %w", err)
	}
	server := agent.Server(call.Server)
	for _, pair := range pairs {
		key, text, found := strings.Cut(pair, "=")
		if !found {
			return call, fmt.Errorf("argument %q must be NAME=VALUE", pair)
		}
		var types []string
		if server != nil {
			types = server.GetArgumentSchema(name).GetProperty(key).ListTypes()
		}
		call.Arguments[key] = parseArgumentValue(text, types)
	}
	return call, nil
}

// parseArgumentValue parses text as JSON, unless types allows a string and does not allow that JSON's type.
func parseArgumentValue(text string, types []string) any {
	value, err := strictjson.Decode([]byte(text))
	matchingTypes := map[jsontext.Kind][]string{
		'0': {"number", "integer"}, 't': {"boolean"}, 'f': {"boolean"}, 'n': {"null"}, '[': {"array"}, '{': {"object"},
	}[jsontext.Value(text).Kind()]
	isTypeAllowed := slices.ContainsFunc(matchingTypes, func(name string) bool { return slices.Contains(types, name) })
	if err != nil || slices.Contains(types, "string") && !isTypeAllowed {
		return text
	}
	return value
}

func (options *canIOptions) buildCaller(agent *simulate.Agent) (caller *policy.Caller, err error) {
	var claims policy.Claims
	switch {
	case strings.HasPrefix(strings.TrimSpace(options.user), "{"):
		if claims, err = strictjson.DecodeObject([]byte(options.user)); err != nil {
			return nil, fmt.Errorf("--user: %w", err)
		}
	case options.user != "":
		claims = policy.Claims{"sub": options.user}
	case len(options.claims) > 0:
		claims = policy.Claims{}
	}
	for _, pair := range options.claims {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, fmt.Errorf("--claim %q must be NAME=VALUE", pair)
		}
		claims[name] = value
	}
	caller = agent.NewCaller(claims, !options.unverified)
	caller.Session = options.session
	caller.Labels = slices.Sorted(slices.Values(options.labels))
	caller.Now = agent.Objects.Time
	return caller, nil
}
