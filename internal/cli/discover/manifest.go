package discover

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/yamlnode"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// baselineAnnotation records the result of the last discovery, one line per tool. An update uses it to
// distinguish a manual edit from a server change, and a manually removed tool from a new one.
const baselineAnnotation = "toolremit.dev/discovered"

// serverFields are the tool fields whose values come from the server.
var serverFields = []string{"description", "inputSchema", "http"}

// baseline is a tool as it was discovered.
type baseline struct {
	action v1alpha1.Action
	// fingerprints has the fingerprint of each of serverFields.
	fingerprints []string
}

func computeBaseline(tool *yaml.Node) baseline {
	b := baseline{action: v1alpha1.Action(getMemberText(tool, "action"))}
	for _, field := range serverFields {
		b.fingerprints = append(b.fingerprints, computeFingerprint(getMember(tool, field)))
	}
	return b
}

// computeFingerprint returns a short hash that is equal for semantically equal values.
func computeFingerprint(value *yaml.Node) string {
	if value == nil {
		return "-"
	}
	canonical := convertToJSON(value)
	// A value that cannot be canonicalized gets a fingerprint that matches nothing, and so counts as edited.
	_ = canonical.Canonicalize()
	return strings.TrimPrefix(strictjson.ComputeDigest(canonical), "sha256:")[:10]
}

func formatBaselines(baselines map[string]baseline) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(baselines)) {
		fmt.Fprintf(&text, "%s %s:%s\n",
			url.PathEscape(name), baselines[name].action, strings.Join(baselines[name].fingerprints, ":"))
	}
	return text.String()
}

func parseBaselines(text string) map[string]baseline {
	baselines := map[string]baseline{}
	for line := range strings.Lines(text) {
		escaped, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, err := url.PathUnescape(escaped)
		if parts := strings.Split(rest, ":"); err == nil && len(parts) == 1+len(serverFields) {
			baselines[name] = baseline{action: v1alpha1.Action(parts[0]), fingerprints: parts[1:]}
		}
	}
	return baselines
}

func (c *Catalog) buildToolNodes() []*yaml.Node {
	tools := make([]*yaml.Node, len(c.Spec.Tools))
	for i, tool := range c.Spec.Tools {
		tools[i] = convertToNode(tool)
	}
	return tools
}

// EncodeManifest returns a ToolServer or a ClusterToolServer as YAML or JSON. namespace may be empty.
func (c *Catalog) EncodeManifest(name, namespace string, asJSON bool) ([]byte, error) {
	if err := c.checkToolCount(len(c.Spec.Tools)); err != nil {
		return nil, err
	}
	kind := "ToolServer"
	if c.IsClusterScoped {
		if c.Spec.Protocol == v1alpha1.ProtocolLocal {
			return nil, errors.New("a ClusterToolServer cannot have the protocol Local")
		}
		kind, namespace = "ClusterToolServer", ""
	}
	root := convertToNode(v1alpha1.ToolServer{Name: name, Namespace: namespace, Spec: c.Spec})
	root.Content = append([]*yaml.Node{
		yamlnode.NewString("apiVersion"), yamlnode.NewString(v1alpha1.GroupVersion.String()),
		yamlnode.NewString("kind"), yamlnode.NewString(kind),
	}, root.Content...)
	setBaselines(root, map[string]baseline{}, c.buildToolNodes())
	addSelection(root, c.selection)
	if asJSON {
		return encodeJSON(root)
	}
	return yamlnode.Marshal(root)
}

// setBaselines writes baselineAnnotation for discoveredTools. Other baselines are kept, so that a manually
// removed tool is not added again after the server has temporarily stopped listing it.
func setBaselines(server *yaml.Node, baselines map[string]baseline, discoveredTools []*yaml.Node) {
	for _, tool := range discoveredTools {
		baselines[getMemberText(tool, "name")] = computeBaseline(tool)
	}
	setAnnotation(server, baselineAnnotation, formatBaselines(baselines))
}

func setAnnotation(server *yaml.Node, key, lines string) {
	metadata := getMember(server, "metadata")
	annotations := getMember(metadata, "annotations")
	if annotations == nil || annotations.Kind != yaml.MappingNode {
		shared := annotations
		annotations = &yaml.Node{Kind: yaml.MappingNode}
		if shared != nil && shared.Alias != nil {
			annotations.Content = []*yaml.Node{{Kind: yaml.ScalarNode, Value: "<<"}, shared}
		}
		setMember(metadata, "annotations", annotations)
	}
	// A literal block scalar is not valid inside a flow mapping.
	metadata.Style = 0
	annotations.Style = 0
	setMember(annotations, key, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.LiteralStyle, Value: lines})
}
