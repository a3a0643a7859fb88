package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// EncodedObject is one policy object in the feed's encoding. Agents that have the same object share it.
type EncodedObject struct {
	Digest string
	// Line is the encoded feedapi.ManagerMessage that contains the object.
	Line []byte

	generation int64
	// readsNamespaceLabels is set if the spec may read the CEL variable agent.namespaceLabels.
	readsNamespaceLabels bool
}

// EncodeObjects encodes the names and specs of objects, so a change of status or labels does not change the result.
func (b *Builder) EncodeObjects(objects policy.Objects) []*EncodedObject {
	var encoded []*EncodedObject
	for i := range objects.Servers {
		server := &objects.Servers[i]
		spec := b.APIServer.addCABundle(server.Spec)
		encoded = append(encoded, b.encodeObject(feedapi.KindServer, &server.ObjectMeta, &spec))
	}
	for i := range objects.Permissions {
		permission := &objects.Permissions[i]
		encoded = append(encoded, b.encodeObject(feedapi.KindPermission, &permission.ObjectMeta, &permission.Spec))
	}
	for i := range objects.Roles {
		role := &objects.Roles[i]
		encoded = append(encoded, b.encodeObject(feedapi.KindRole, &role.ObjectMeta, &role.Spec))
	}
	for i := range objects.Guardrails {
		guardrail := &objects.Guardrails[i]
		encoded = append(encoded, b.encodeObject(feedapi.KindGuardrail, &guardrail.ObjectMeta, &guardrail.Spec))
	}
	for _, name := range objects.UnreadableGuardrails {
		encoded = append(encoded, b.encodeObject(feedapi.KindGuardrail, &metav1.ObjectMeta{Name: name}, nil))
	}
	return encoded
}

// Encode returns snapshot in the feed's encoding: its objects, and the line of its feedapi.EncodedSnapshot.
func (b *Builder) Encode(snapshot *feedapi.Snapshot) (encodedObjects []*EncodedObject, line []byte) {
	encoded := feedapi.EncodedSnapshot{
		Version:                snapshot.Version,
		Agent:                  snapshot.Agent,
		Credentials:            snapshot.Credentials,
		Reserved:               snapshot.Reserved,
		UnknownFields:          snapshot.Objects.UnknownFields,
		UnavailablePermissions: snapshot.Objects.UnavailablePermissions,
		RelayedServers:         snapshot.Objects.ListRelayedServers(),
		IgnorableFields:        policy.IgnorableFields,
	}
	encodedObjects = b.EncodeObjects(snapshot.Objects)
	for _, encodedObject := range encodedObjects {
		encoded.Objects = append(encoded.Objects, encodedObject.Digest)
		if encodedObject.readsNamespaceLabels {
			encoded.NamespaceLabels = snapshot.Objects.NamespaceLabels
		}
	}
	return encodedObjects, feedapi.EncodeLine(feedapi.ManagerMessage{Snapshot: &encoded})
}

func (b *Builder) encodeObject(kind string, meta *metav1.ObjectMeta, spec any) *EncodedObject {
	b.initCaches()
	if encodedObject, ok := b.encodedObjects.Get(meta.UID); ok && encodedObject.generation == meta.Generation {
		return encodedObject
	}
	object := feedapi.Object{Kind: kind, Name: meta.Name}
	if spec != nil {
		// A spec that cannot be encoded is left out, which makes the object unreadable.
		object.Spec, _ = json.Marshal(spec)
	}
	object.Digest = computeDigest(kind, meta.Name, string(object.Spec))
	encodedObject := &EncodedObject{
		Digest: object.Digest, Line: feedapi.EncodeLine(feedapi.ManagerMessage{Object: &object}),
		generation: meta.Generation, readsNamespaceLabels: bytes.Contains(object.Spec, []byte("namespaceLabels")),
	}
	if b.FromCluster && meta.UID != "" {
		b.encodedObjects.Add(meta.UID, encodedObject)
	}
	return encodedObject
}

// ComputeVersion returns a digest of the content of objects.
func (b *Builder) ComputeVersion(objects policy.Objects) string {
	var digests []string
	readsNamespaceLabels := false
	for _, encodedObject := range b.EncodeObjects(objects) {
		digests = append(digests, encodedObject.Digest)
		readsNamespaceLabels = readsNamespaceLabels || encodedObject.readsNamespaceLabels
	}
	if readsNamespaceLabels {
		digests = append(digests, labels.Set(objects.NamespaceLabels).String())
	}
	for _, relayed := range objects.ListRelayedServers() {
		digests = append(digests, relayed.Name, string(relayed.Protocol))
	}
	if !objects.UnknownFields.IsZero() || len(objects.UnavailablePermissions) > 0 {
		// Maps and lists of strings always encode, and keys are sorted.
		defects, _ := json.Marshal([]any{objects.UnknownFields, objects.UnavailablePermissions})
		digests = append(digests, string(defects))
	}
	for source, validity := range objects.ListValidities() {
		digests = append(digests, source, validity.Describe(objects.GetTime()))
	}
	return computeDigest(digests...)
}

func computeDigest(fields ...string) string {
	hash := sha256.New()
	for _, field := range fields {
		hash.Write([]byte(field))
		hash.Write([]byte{0})
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
