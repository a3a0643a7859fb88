// Package cli implements the commands of remit, one to a file, and their shared helpers.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The exit codes.
const (
	ExitOK = 0
	// ExitNo means that the command ran and its result is negative: a finding, a failed case or a denial.
	ExitNo = 1
	// ExitError means that the command could not produce a result.
	ExitError = 2
)

// errNegativeResult makes a command that has already printed its result exit with ExitNo.
var errNegativeResult = errors.New("the command's result is negative")

func init() { cobra.EnableCommandSorting = false }

// app has the streams and the Kubernetes flags that all commands share.
type app struct {
	genericiooptions.IOStreams
	kube *genericclioptions.ConfigFlags
}

// Run runs a command line, whose first word is the program's path, and returns its exit code.
func Run(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	root := NewRoot(streams)
	args := slices.Clone(argv[1:])
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl-remit":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl remit"}
	case "kubectl_complete-remit":
		// kubectl runs this name to complete the plugin's arguments.
		args = slices.Insert(args, 0, cobra.ShellCompRequestCmd)
	}
	root.SetArgs(args)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return ExitOK
	case errors.Is(err, errNegativeResult):
		return ExitNo
	default:
		fmt.Fprintln(streams.ErrOut, colorize(streams.ErrOut, red, "error:"),
			textutil.EscapeBlock(strings.TrimSpace(err.Error())))
		return ExitError
	}
}

// NewRoot returns the remit command with all its subcommands.
func NewRoot(streams genericiooptions.IOStreams) *cobra.Command {
	a := &app{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:   "remit",
		Short: "Write, test, review and watch what AI agents' tools may do",
		Long: `remit writes, tests, reviews and watches what AI agents' tools may do.

Commands that use a cluster take all of kubectl's connection flags.
The exit code is 0 for yes, 1 for no (a finding, a failed case, a denial) and 2 for an error.`,
		Example:       "  remit lint -f policy/\n  remit matrix -n sales",
		Version:       getVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	a.kube.AddFlags(root.PersistentFlags())
	// Rarely used connection flags are hidden, so that each command's own flags are easy to find.
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace"}, flag.Name)
	})
	_ = root.RegisterFlagCompletionFunc("namespace", a.completeNamespaces)
	_ = root.RegisterFlagCompletionFunc("context", a.completeContexts)
	for _, group := range a.newCommandGroups() {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.newVersionCommand())
	showUsageOnBadArguments(root)
	return root
}

// showUsageOnBadArguments adds the usage line to cobra's "accepts 2 arg(s)", which does not name the arguments.
func showUsageOnBadArguments(cmd *cobra.Command) {
	if checkArgs := cmd.Args; checkArgs != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := checkArgs(cmd, args); err != nil {
				return fmt.Errorf("%w\nusage: %s", err, cmd.UseLine())
			}
			return nil
		}
	}
	for _, child := range cmd.Commands() {
		showUsageOnBadArguments(child)
	}
}

// withSignalCancel is for long-running commands: the first SIGINT or SIGTERM cancels the context, and a
// second kills the process. Other commands keep the default handler, so they exit even while reading input.
func withSignalCancel(ctx context.Context) context.Context {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
