package main

import (
	"context"
	"os"
	"path/filepath"

	"toolremit.dev/toolremit/internal/sidecar/cni"
)

// The commands of the DaemonSet toolremit-cni.
const (
	commandInstallCNI = "install-cni"
	commandCheckCNI   = "check-cni"
)

// exitIfCNIPlugin runs the CNI plugin and exits, if the program was started under the plugin's name.
func exitIfCNIPlugin() {
	if filepath.Base(os.Args[0]) == cni.PluginName {
		os.Exit(cni.RunPlugin(os.Getenv("CNI_COMMAND"), os.Getenv("CNI_NETNS"), os.Stdin, os.Stdout))
	}
}

// runCommand runs the command of an init container or of the DaemonSet.
func runCommand(ctx context.Context, command string) error {
	// The DaemonSet mounts the node's directories at these paths.
	installer := &cni.Installer{
		Executable:         "/proc/self/exe",
		BinaryDirectory:    "/host/bin",
		ConfigDirectory:    "/host/config",
		ResultDirectory:    "/host/cache/results",
		NamespaceDirectory: "/host/netns",
	}
	switch command {
	case commandInstallCNI:
		return installer.Run(ctx)
	case commandCheckCNI:
		return installer.CheckInstalled()
	}
	return runInitCommand(ctx, command)
}
