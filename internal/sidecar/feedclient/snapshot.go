package feedclient

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// activePolicy is the policy that the sidecar enforces. It is immutable.
type activePolicy struct {
	version string
	// objects is keyed by digest.
	objects     map[string]*decodedObject
	credentials map[string]feedapi.Credential
	// isFullyDecoded is true if no object has an unknown field.
	isFullyDecoded bool
}

type decodedObject struct {
	kind, name string
	// spec points to the kind's spec, as far as it could be decoded. It is nil for an unknown kind.
	spec any
	// unknownFields are the fields that spec lacks.
	unknownFields policy.FieldPaths
}

// decodeObject is strict: a field that this sidecar does not know may be a restriction that it would not enforce.
func (*Client) decodeObject(encoded *feedapi.Object) *decodedObject {
	o := &decodedObject{kind: encoded.Kind, name: encoded.Name, unknownFields: policy.FieldPaths{policy.Undecodable}}
	switch encoded.Kind {
	case feedapi.KindServer:
		o.spec = new(v1alpha1.ToolServerSpec)
	case feedapi.KindPermission:
		o.spec = new(v1alpha1.ToolPermissionSpec)
	case feedapi.KindRole:
		o.spec = new(v1alpha1.AgentRoleSpec)
	case feedapi.KindGuardrail:
		o.spec = new(v1alpha1.ToolGuardrailSpec)
	default:
		return o
	}
	o.unknownFields = policy.DecodeSpec(encoded.Spec, o.spec)
	return o
}

// addTo adds the object to the objects of namespace. unknown lists its fields that could not be decoded.
func (o *decodedObject) addTo(objects *policy.Objects, namespace string, unknown policy.FieldPaths) {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: o.name}
	switch spec := o.spec.(type) {
	case *v1alpha1.ToolServerSpec:
		objects.Servers = append(objects.Servers, v1alpha1.ToolServer{ObjectMeta: meta, Spec: *spec})
		policy.AddUnknownFields(&objects.UnknownFields.Servers, o.name, unknown)
	case *v1alpha1.ToolPermissionSpec:
		objects.Permissions = append(objects.Permissions, v1alpha1.ToolPermission{ObjectMeta: meta, Spec: *spec})
		policy.AddUnknownFields(&objects.UnknownFields.Permissions, o.name, unknown)
	case *v1alpha1.AgentRoleSpec:
		objects.Roles = append(objects.Roles, v1alpha1.AgentRole{ObjectMeta: meta, Spec: *spec})
		policy.AddUnknownFields(&objects.UnknownFields.Roles, o.name, unknown)
	default:
		// An object of an unknown kind may be a prohibition too.
		if guardrail, ok := spec.(*v1alpha1.ToolGuardrailSpec); ok && len(unknown) == 0 {
			objects.Guardrails = append(objects.Guardrails, v1alpha1.ToolGuardrail{Name: o.name, Spec: *guardrail})
		} else {
			objects.UnreadableGuardrails = append(objects.UnreadableGuardrails, o.name)
		}
	}
}

func (c *Client) applySnapshot(
	encoded *feedapi.EncodedSnapshot, receivedObjects map[string]*decodedObject, apply func(*feedapi.Snapshot),
) error {
	previous := c.policy.Load()
	snapshot := &feedapi.Snapshot{
		Version: encoded.Version, Agent: encoded.Agent, Credentials: encoded.Credentials, Reserved: encoded.Reserved,
		Objects: policy.Objects{
			UnknownFields: encoded.UnknownFields, UnavailablePermissions: encoded.UnavailablePermissions,
			NamespaceLabels: encoded.NamespaceLabels, RelayedServers: encoded.RelayedServers,
		},
	}
	next := &activePolicy{
		version: encoded.Version, objects: map[string]*decodedObject{}, credentials: snapshot.Credentials,
		isFullyDecoded: true,
	}
	for _, digest := range encoded.Objects {
		object := cmp.Or(receivedObjects[digest], previous.objects[digest])
		if object == nil {
			return fmt.Errorf("the snapshot refers to object %s, which the feed has not sent", digest)
		}
		next.objects[digest] = object
		unknown := object.unknownFields.RemoveIgnorablePaths(object.kind, encoded.IgnorableFields)
		object.addTo(&snapshot.Objects, encoded.Agent.Namespace, unknown)
		next.isFullyDecoded = next.isFullyDecoded && len(unknown) == 0
		if len(unknown) > 0 && receivedObjects[digest] != nil {
			c.config.Log.Error("an object is newer than this sidecar, and fails closed; "+
				"restart the pod to upgrade the sidecar",
				"kind", object.kind, "name", object.name, "fields", unknown)
		}
	}
	if previous.version == "" {
		// The first snapshot makes the sidecar ready, so it cannot wait for the heartbeat that follows.
		c.confirmPolicy(0)
	}
	c.clearRepinnedTools(previous, next)
	c.policy.Store(next)
	apply(snapshot)
	if next.version != previous.version {
		c.state.writeFile(lastSeenVersionFile, next.version)
	}
	return nil
}

// clearRepinnedTools removes from changedTools each tool whose pinned digest differs between previous and next.
func (c *Client) clearRepinnedTools(previous, next *activePolicy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.changedTools, func(tool feedapi.Tool, _ bool) bool {
		return previous.getToolDigest(tool) != next.getToolDigest(tool)
	})
}

func (p *activePolicy) getToolDigest(tool feedapi.Tool) string {
	for _, object := range p.objects {
		if spec, ok := object.spec.(*v1alpha1.ToolServerSpec); ok && object.name == tool.Server {
			if i := slices.IndexFunc(spec.Tools, func(t v1alpha1.Tool) bool { return t.Name == tool.Name }); i >= 0 {
				return spec.Tools[i].Digest
			}
		}
	}
	return ""
}
