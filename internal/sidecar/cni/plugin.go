// Package cni is the chained CNI plugin that installs the egress lock from the node, and its installer. Neither
// calls the API server: the container runtime passes the pod's annotations.
package cni

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar/egress"
)

// PluginName is the plugin's type in a network configuration, and so the file name of its binary.
const PluginName = "toolremit-cni"

const (
	annotationsCapability = "io.kubernetes.cri.pod-annotations"
	// errorCodeLock is the first error code that the CNI specification leaves to plugins.
	errorCodeLock = 100
)

// capabilityArguments are the values that the runtime passes for a plugin's capabilities.
type capabilityArguments struct {
	Annotations map[string]string `json:"io.kubernetes.cri.pod-annotations"`
}

// lockPod locks the network namespace at namespacePath if the pod has podconfig.AnnotationLock.
func (a capabilityArguments) lockPod(namespacePath string) error {
	value, isAgent := a.Annotations[podconfig.AnnotationLock]
	if !isAgent {
		return nil
	}
	owner, err := podconfig.ParseSidecarOwner(value)
	if err != nil {
		return err
	}
	return egress.EnsureLock(namespacePath, owner.User, owner.Group)
}

type pluginRequest struct {
	Version        string              `json:"cniVersion"`
	PreviousResult json.RawMessage     `json:"prevResult"`
	RuntimeConfig  capabilityArguments `json:"runtimeConfig"`
}

// RunPlugin executes one CNI command, and returns the exit code. It fails only for a pod that has
// podconfig.AnnotationLock, so that it cannot keep another pod from starting or stopping.
func RunPlugin(command, namespacePath string, stdin io.Reader, stdout io.Writer) (exitCode int) {
	var request pluginRequest
	// After a type error the other fields are still decoded. An agent that is missed fails its own verification.
	_ = json.NewDecoder(stdin).Decode(&request)
	response := map[string]any{"cniVersion": request.Version}
	switch command {
	case "VERSION":
		// The plugin does not interpret the result, so it supports every version that has chaining.
		versions := []string{"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}
		if request.Version != "" && !slices.Contains(versions, request.Version) {
			versions = append(versions, request.Version)
		}
		response["supportedVersions"] = versions
	case "ADD":
		if err := request.RuntimeConfig.lockPod(namespacePath); err != nil {
			response["code"] = errorCodeLock
			response["msg"] = fmt.Sprintf("%s: %v", PluginName, err)
			exitCode = 1
		} else if len(request.PreviousResult) > 0 {
			_, _ = stdout.Write(request.PreviousResult)
			return 0
		}
	default:
		// The rules are deleted with the pod's network namespace.
		return 0
	}
	_ = json.NewEncoder(stdout).Encode(response)
	return exitCode
}
