// Package snapshot builds one agent's snapshot from a namespace's policy objects and Secrets.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/pki"
)

const (
	// TokenLifetime is how long an issued token is valid.
	TokenLifetime = 15 * time.Minute
	// RenewAfter is the age at which a snapshot must be rebuilt, so that its tokens remain valid for as long as a
	// disconnected sidecar keeps enforcing it.
	RenewAfter = 4 * time.Minute

	maxCachedEntries = 16384
)

// Builder builds snapshots. It is safe for concurrent use, and must not be copied.
type Builder struct {
	// Issuer is the iss of issued tokens.
	Issuer string
	// GetKeys returns the current signing keys.
	GetKeys func() *pki.SigningKeys
	// GetSecret returns nil for a Secret that does not exist.
	GetSecret func(namespace, name string) *corev1.Secret
	// KubernetesToken is nil where kubernetes credentials are not available.
	KubernetesToken func(context.Context, policy.Agent, *v1alpha1.ToolPermission) (feedapi.Credential, error)
	// GetAudience returns the aud of a namespace's issued tokens for a URL, or an error if it gets none.
	// If it is nil, as for a builder that has its own key, the aud is the URL.
	GetAudience func(namespace, url string) (string, error)
	// APIServer is the cluster's own API server, if there is one.
	APIServer APIServer
	// FromCluster is true if an object's UID and generation identify its spec, so that the encoded spec can be
	// cached. That does not hold for objects from files.
	FromCluster bool

	once           sync.Once
	encodedObjects *lru.Cache[types.UID, *EncodedObject]
	grants         *lru.Cache[string, *Grant]
}

// CredentialFailure describes a permission whose credential is unavailable. The permission stays in the snapshot, where
// it grants nothing and still restricts.
type CredentialFailure struct {
	Permission, Message string
	// IsTransient is true if a retry may succeed with no change to any object.
	IsTransient bool
}

// ErrTransient is wrapped by the errors of KubernetesToken that a retry may resolve.
var ErrTransient = errors.New("the API server issued no token")

// Grant lists the tools and the token scopes that a permission covers.
type Grant struct {
	Tools, Scopes []string
	only          map[string]policy.ActionFilter
}

func (b *Builder) initCaches() {
	b.once.Do(func() {
		// New fails only for a size below one.
		b.encodedObjects, _ = lru.New[types.UID, *EncodedObject](maxCachedEntries)
		b.grants, _ = lru.New[string, *Grant](maxCachedEntries)
	})
}

// Build returns the snapshot of the objects that apply to agent, and the permissions whose credential is
// unavailable. It does not change objects.
func (b *Builder) Build(
	ctx context.Context, agent policy.Agent, objects policy.Objects, now time.Time,
) (*feedapi.Snapshot, []CredentialFailure) {
	objects = NewIndex(objects).ForServiceAccount(agent.ServiceAccount)
	for i := range objects.Servers {
		objects.Servers[i].Spec = b.APIServer.addCABundle(objects.Servers[i].Spec)
	}
	index := NewIndex(objects)
	snapshot := &feedapi.Snapshot{Agent: agent, Objects: objects, Credentials: map[string]feedapi.Credential{}}
	var failures []CredentialFailure
	for _, permission := range listGrantingPermissions(objects, index) {
		if hasExpired(permission, objects.Roles, now) {
			// The sidecar's clock may be behind, and it must not use the permission without its credential.
			snapshot.Objects.UnavailablePermissions = append(snapshot.Objects.UnavailablePermissions, permission.Name)
			continue
		}
		credential, err := b.buildCredential(ctx, agent, permission, index, now)
		if err != nil {
			failures = append(failures, CredentialFailure{
				Permission: permission.Name, Message: err.Error(), IsTransient: errors.Is(err, ErrTransient),
			})
			snapshot.Objects.UnavailablePermissions = append(snapshot.Objects.UnavailablePermissions, permission.Name)
			continue
		}
		snapshot.Credentials[permission.Name] = credential
	}
	snapshot.Version = b.ComputeVersion(snapshot.Objects)
	return snapshot, failures
}

// listGrantingPermissions returns the permissions that need a credential: those that are readable, have a readable
// server, and are named by a readable role that is not suspended. The others only restrict.
func listGrantingPermissions(objects policy.Objects, index *Index) (permissions []*v1alpha1.ToolPermission) {
	unknown := objects.UnknownFields
	var names []string
	for i := range objects.Roles {
		if role := &objects.Roles[i]; !role.Spec.Suspend && len(unknown.Roles[role.Name]) == 0 {
			names = append(names, role.Spec.Permissions...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		permission := index.Permission(name)
		if permission != nil && len(unknown.Permissions[name])+len(unknown.Servers[permission.Spec.Server]) == 0 {
			permissions = append(permissions, permission)
		}
	}
	return permissions
}

// hasExpired reports whether permission, or every role that grants it, has expired at now. A grant that is not yet in
// force gets its credential in advance, so that it starts on time.
func hasExpired(permission *v1alpha1.ToolPermission, roles []v1alpha1.AgentRole, now time.Time) bool {
	return permission.Spec.HasExpired(now) || !slices.ContainsFunc(roles, func(role v1alpha1.AgentRole) bool {
		return !role.Spec.Suspend && !role.Spec.HasExpired(now) &&
			slices.Contains(role.Spec.Permissions, permission.Name)
	})
}

func (b *Builder) buildCredential(
	ctx context.Context, agent policy.Agent, permission *v1alpha1.ToolPermission, index *Index, now time.Time,
) (feedapi.Credential, error) {
	grant := b.GetGrant(permission, index)
	if grant == nil {
		// The permission grants nothing, so it needs no credential. It is kept because it can cause a denial.
		return feedapi.Credential{}, nil
	}
	server := index.Server(permission.Spec.Server)
	credential, err := b.readStoredCredential(getOwnerNamespace(agent, permission), permission, server)
	switch kind := permission.Spec.Credential.Type(); {
	case err != nil:
		return feedapi.Credential{}, err
	case kind == v1alpha1.CredentialKubernetes:
		return b.KubernetesToken(ctx, agent, permission)
	case kind == v1alpha1.CredentialIssued && server.Spec.Protocol != v1alpha1.ProtocolLocal:
		return b.signToken(agent, permission, server, grant, nil, now)
	}
	return credential, nil
}

// getOwnerNamespace returns the namespace whose Secrets and token audiences permission uses.
func getOwnerNamespace(agent policy.Agent, permission *v1alpha1.ToolPermission) string {
	if _, isCluster := policy.ParseClusterPermissionName(permission.Name); isCluster {
		return permission.Namespace
	}
	return agent.Namespace
}

// GetGrant returns what permission covers, or nil if it does not compile. The result must not be changed.
func (b *Builder) GetGrant(permission *v1alpha1.ToolPermission, index *Index) *Grant {
	objects := index.ForPermission(permission)
	key := b.ComputeVersion(objects)
	grant, ok := b.grants.Get(key)
	if !ok {
		if described := policy.ResolvePermission(permission, objects); described != nil {
			grant = &Grant{
				Tools: described.ListTools(), Scopes: described.ListScopes(), only: described.GetActionFilters(),
			}
		}
		b.grants.Add(key, grant)
	}
	return grant
}

// IssueUserToken returns an issued token for permission, which snapshot must grant, with user in its claims.
func (b *Builder) IssueUserToken(
	snapshot *feedapi.Snapshot, permission string, user feedapi.User, now time.Time,
) (feedapi.Credential, error) {
	if user.Issuer == "" || user.Subject == "" {
		return feedapi.Credential{}, errors.New("the user's token has no iss or no sub")
	}
	index := NewIndex(snapshot.Objects)
	granted := index.Permission(permission)
	if granted == nil || granted.Spec.Credential.Type() != v1alpha1.CredentialIssued ||
		snapshot.Credentials[permission].Value == "" {
		return feedapi.Credential{}, fmt.Errorf(
			"the agent holds no permission %q with an issued credential", permission,
		)
	}
	if !slices.ContainsFunc(snapshot.Objects.Roles, func(role v1alpha1.AgentRole) bool {
		return role.Spec.User != nil && role.Spec.User.JWT != nil && role.Spec.User.JWT.Issuer == user.Issuer
	}) {
		return feedapi.Credential{}, fmt.Errorf("no role of the agent verifies users of the issuer %q", user.Issuer)
	}
	server := index.Server(granted.Spec.Server)
	return b.signToken(snapshot.Agent, granted, server, b.GetGrant(granted, index), &user, now)
}

func (b *Builder) signToken(
	agent policy.Agent, permission *v1alpha1.ToolPermission, server *v1alpha1.ToolServer,
	grant *Grant, user *feedapi.User, now time.Time,
) (feedapi.Credential, error) {
	audience := server.Spec.URL
	if b.GetAudience != nil {
		var err error
		if audience, err = b.GetAudience(getOwnerNamespace(agent, permission), audience); err != nil {
			return feedapi.Credential{}, err
		}
	}
	expires := now.Add(TokenLifetime).Truncate(time.Second)
	token, err := b.GetKeys().Sign(now, struct {
		jwt.Claims
		feedapi.Grant
		User *feedapi.User `json:"user,omitempty"`
	}{
		Issuer:   b.Issuer,
		Subject:  agent.Subject(),
		Audience: jwt.Audience{audience},
		Expiry:   jwt.NewNumericDate(expires),
		// Some libraries reject a token from the future, and the verifier's clock may be behind.
		IssuedAt: jwt.NewNumericDate(now.Add(-time.Minute)),
		Scope:    strings.Join(grant.Scopes, " "), Only: grant.only,
		User: user,
	})
	return feedapi.Credential{Value: token, Expires: expires}, err
}
