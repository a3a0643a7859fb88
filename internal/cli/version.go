package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/api/v1alpha1"
)

type versionInfo struct {
	Version  string `json:"version"`
	API      string `json:"api"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// getVersion returns the version that the go command derived from the checkout's tag or commit.
func getVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "(devel)"
	}
	return cmp.Or(info.Main.Version, "(devel)")
}

func (a *app) newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of remit",
		Example: "  remit version -o json",
		Args:    cobra.NoArgs,
	}
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(*cobra.Command, []string) error {
		info := versionInfo{
			Version:  getVersion(),
			API:      v1alpha1.GroupVersion.String(),
			Go:       runtime.Version(),
			Platform: runtime.GOOS + "/" + runtime.GOARCH,
		}
		if output.isStructured() {
			return output.write(a.Out, info)
		}
		_, err := fmt.Fprintf(a.Out, "remit %s (%s, %s, %s)\n", info.Version, info.API, info.Go, info.Platform)
		return err
	}
	return cmd
}
