package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

const pluginEntry = `{"type": "` + PluginName + `", "capabilities": {"` + annotationsCapability + `": true}}`

// listConfigFiles returns the network configurations in directory, sorted. The runtime uses the first.
func listConfigFiles(directory string) (paths []string, err error) {
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	return paths, err
}

// networkConfig is a network configuration file, with every member that this package does not read.
type networkConfig struct {
	path    string
	members map[string]json.RawMessage
	plugins []json.RawMessage
}

func readConfig(path string) (*networkConfig, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config := &networkConfig{path: path}
	if err := json.Unmarshal(content, &config.members); err != nil {
		return nil, fmt.Errorf("parsing %s: %w", path, err)
	}
	if json.Unmarshal(config.members["plugins"], &config.plugins) != nil || len(config.plugins) == 0 {
		return nil, fmt.Errorf(`%s has no "plugins" list, so no plugin can be chained to it`, path)
	}
	return config, nil
}

// readActiveConfig reads the configuration that the runtime uses.
func readActiveConfig(directory string) (*networkConfig, error) {
	paths, err := listConfigFiles(directory)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, errors.New("the directory in the chart value cni.configDirectory has no network configuration")
	}
	return readConfig(paths[0])
}

func isPluginEntry(entry json.RawMessage) bool {
	var plugin struct {
		Type string `json:"type"`
	}
	return json.Unmarshal(entry, &plugin) == nil && plugin.Type == PluginName
}

func (c *networkConfig) hasPlugin() bool { return slices.ContainsFunc(c.plugins, isPluginEntry) }

// setPluginEnabled adds the plugin to the end of the chain, or removes it. It writes only if that is a change.
func (c *networkConfig) setPluginEnabled(isEnabled bool) error {
	if c.hasPlugin() == isEnabled {
		return nil
	}
	plugins := slices.DeleteFunc(c.plugins, isPluginEntry)
	if isEnabled {
		plugins = append(plugins, json.RawMessage(pluginEntry))
	}
	var err error
	if c.members["plugins"], err = json.Marshal(plugins); err != nil {
		return err
	}
	content, err := json.MarshalIndent(c.members, "", "  ")
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(c.path)
	if err != nil {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	return replaceFile(target, bytes.NewReader(content), info.Mode().Perm())
}

// replaceFile writes path atomically and durably, so that the runtime never reads a partial file.
func replaceFile(path string, content io.Reader, mode os.FileMode) error {
	temporary, err := os.CreateTemp(filepath.Dir(path), "."+PluginName+"-*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = io.Copy(temporary, content)
	if err := errors.Join(err, temporary.Chmod(mode), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}
