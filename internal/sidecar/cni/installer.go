package cni

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

const syncInterval = time.Second

// Installer keeps the plugin installed on one node.
type Installer struct {
	// Executable is the program to install as the plugin.
	Executable string
	// BinaryDirectory and ConfigDirectory have the node's CNI plugins and network configurations.
	BinaryDirectory, ConfigDirectory string
	// ResultDirectory has the runtime's cached CNI results, and NamespaceDirectory the pods' network namespaces.
	ResultDirectory, NamespaceDirectory string

	installedBinary fs.FileInfo
	// handledResults has the names of the results whose pods are locked, or need no lock.
	handledResults map[string]bool
}

// Run installs the plugin and repairs it until ctx ends, and then removes it from the network configuration. The
// binary stays, because a runtime may still call it with a configuration that it has cached.
func (i *Installer) Run(ctx context.Context) error {
	ticker := time.NewTicker(syncInterval)
	defer ticker.Stop()
	var lastMessage string
	for {
		err := i.Sync()
		if message := fmt.Sprint(err); message != lastMessage {
			lastMessage = message
			if err != nil {
				slog.Error("Cannot install the CNI plugin or lock a pod; retrying", "error", err)
			} else {
				slog.Info("The CNI plugin is installed")
			}
		}
		select {
		case <-ctx.Done():
			return i.removeFromConfigs()
		case <-ticker.C:
		}
	}
}

// Sync installs whatever is missing or modified, and locks the agents whose network was created without the plugin.
func (i *Installer) Sync() error { return errors.Join(i.installPlugin(), i.lockExistingPods()) }

// CheckInstalled returns an error unless the runtime's network configuration has the plugin.
func (i *Installer) CheckInstalled() error {
	config, err := readActiveConfig(i.ConfigDirectory)
	if err == nil && !config.hasPlugin() {
		return fmt.Errorf("%s does not list %s; see the installer's log", config.path, PluginName)
	}
	return err
}

func (i *Installer) installPlugin() error {
	if err := i.installBinary(); err != nil {
		// A configuration that names a missing binary would keep every pod of the node from starting.
		return errors.Join(fmt.Errorf("installing the binary: %w", err), i.removeFromConfigs())
	}
	config, err := readActiveConfig(i.ConfigDirectory)
	if err != nil {
		return err
	}
	return config.setPluginEnabled(true)
}

func (i *Installer) installBinary() error {
	path := filepath.Join(i.BinaryDirectory, PluginName)
	actual, err := os.Stat(path)
	if expected := i.installedBinary; err == nil && expected != nil && os.SameFile(actual, expected) &&
		actual.Size() == expected.Size() && actual.Mode() == expected.Mode() &&
		actual.ModTime().Equal(expected.ModTime()) {
		return nil
	}
	source, err := os.Open(i.Executable)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := replaceFile(path, source, 0o755); err != nil {
		return err
	}
	i.installedBinary, err = os.Stat(path)
	return err
}

func (i *Installer) removeFromConfigs() error {
	paths, err := listConfigFiles(i.ConfigDirectory)
	for _, path := range paths {
		// The plugin is never added to a file that readConfig rejects.
		if config, readErr := readConfig(path); readErr == nil {
			err = errors.Join(err, config.setPluginEnabled(false))
		}
	}
	return err
}

// cachedResult is what the runtime's CNI library stores for each network of each pod.
type cachedResult struct {
	CapabilityArguments capabilityArguments `json:"capabilityArgs"`
	// NamespacePath is absent before version 1.2 of the library.
	NamespacePath string `json:"netns"`
	Result        struct {
		Interfaces []struct {
			Sandbox string `json:"sandbox"`
		} `json:"interfaces"`
	} `json:"result"`
}

// lockExistingPods locks the agents that were scheduled before the plugin was installed. Their init container is
// waiting for that, and the runtime does not call the plugin again.
func (i *Installer) lockExistingPods() error {
	entries, err := os.ReadDir(i.ResultDirectory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	handled := make(map[string]bool, len(entries))
	for _, entry := range entries {
		name := entry.Name()
		if !i.handledResults[name] {
			// A result can outlive its network namespace, and can be deleted at any time.
			if lockErr := i.lockPodOfResult(name); lockErr != nil && !errors.Is(lockErr, fs.ErrNotExist) {
				err = errors.Join(err, fmt.Errorf("CNI result %s: %w", name, lockErr))
				continue
			}
		}
		handled[name] = true
	}
	i.handledResults = handled
	return err
}

func (i *Installer) lockPodOfResult(name string) error {
	content, err := os.ReadFile(filepath.Join(i.ResultDirectory, name))
	if err != nil {
		return err
	}
	var cached cachedResult
	if err := json.Unmarshal(content, &cached); err != nil {
		return err
	}
	for _, networkInterface := range cached.Result.Interfaces {
		cached.NamespacePath = cmp.Or(cached.NamespacePath, networkInterface.Sandbox)
	}
	if cached.NamespacePath == "" {
		return nil
	}
	return cached.CapabilityArguments.lockPod(filepath.Join(i.NamespaceDirectory, filepath.Base(cached.NamespacePath)))
}
