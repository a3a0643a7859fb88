// Package kubecredential provides the kubernetes credential: a ServiceAccount, a Role and a RoleBinding
// for each agent and permission, and that account's tokens.
//
// It has no RBAC markers, because the chart grants its permissions only if the feature is enabled.
package kubecredential

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// The annotations that identify the agent and the permission of an object.
const (
	AnnotationAgent      = "toolremit.dev/service-account"
	AnnotationPermission = "toolremit.dev/permission"
)

const (
	tokenLifetime   = 30 * time.Minute
	requestTimeout  = 3 * time.Second
	maxCachedTokens = 16384
)

// ErrPending means that the objects of a credential do not exist yet.
var ErrPending = errors.New("the ServiceAccount, Role and RoleBinding of the kubernetes credential do not exist yet")

// newManagedObjects returns an empty object of each kind that this package creates.
func newManagedObjects() []client.Object {
	return []client.Object{&corev1.ServiceAccount{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}}
}

// LimitCache keeps other Roles and RoleBindings out of a cache. The feed needs every ServiceAccount.
func LimitCache(options *cache.Options) {
	labelled := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{v1alpha1.LabelKubernetesCredential: "true"})}
	options.ByObject[&rbacv1.Role{}] = labelled
	options.ByObject[&rbacv1.RoleBinding{}] = labelled
}

func hasCredentialLabel(object client.Object) bool {
	return object != nil && object.GetLabels()[v1alpha1.LabelKubernetesCredential] == "true"
}

// Accounts reconciles the objects and requests their tokens.
type Accounts struct {
	cache     cache.Cache
	apiClient client.Client
	tokens    *lru.Cache[types.UID, feedapi.Credential]
}

// NewAccounts returns Accounts that read from cache and write through apiClient, which must be uncached.
func NewAccounts(cache cache.Cache, apiClient client.Client) *Accounts {
	tokens, _ := lru.New[types.UID, feedapi.Credential](maxCachedTokens) // fails only for a size below one
	return &Accounts{cache: cache, apiClient: apiClient, tokens: tokens}
}

// OnChange calls notify with the namespace of each managed object that changes. notify must not block.
func (a *Accounts) OnChange(ctx context.Context, notify func(namespace string)) (err error) {
	for _, kind := range newManagedObjects() {
		err = errors.Join(err, policycache.OnChange(ctx, a.cache, kind, func(old, updated client.Object) {
			if hasCredentialLabel(old) || hasCredentialLabel(updated) {
				notify(policycache.GetEventNamespace(old, updated))
			}
		}))
	}
	return err
}

var generatedNamePattern = regexp.MustCompile(`^remit-.*-[0-9a-f]{16}$`)

// GetObjectName returns the name of all three objects. It depends on the permission's UID, so that nobody can
// create an account of that name in advance, and a recreated permission makes no old token valid again.
func GetObjectName(serviceAccount string, permission *v1alpha1.ToolPermission) string {
	prefix := strings.ReplaceAll(serviceAccount+"-"+permission.Name, ".", "-")
	hash := sha256.Sum256([]byte(serviceAccount + "/" + string(permission.UID)))
	return fmt.Sprintf("remit-%.40s-%x", prefix, hash[:8])
}

// IsCredentialUser reports whether a user of the API server is one of these accounts, and so an agent.
func IsCredentialUser(username string) bool {
	account, isAccount := policy.ParseSubject(username)
	return isAccount && generatedNamePattern.MatchString(account.ServiceAccount)
}

// GetServiceAccount returns the ServiceAccount of an agent's permission once all three objects exist,
// and otherwise nil.
func (a *Accounts) GetServiceAccount(
	ctx context.Context, serviceAccount string, permission *v1alpha1.ToolPermission,
) *corev1.ServiceAccount {
	key := types.NamespacedName{Namespace: permission.Namespace, Name: GetObjectName(serviceAccount, permission)}
	objects := newManagedObjects()
	for _, object := range objects {
		if a.cache.Get(ctx, key, object) != nil || !hasCredentialLabel(object) {
			return nil
		}
	}
	return objects[0].(*corev1.ServiceAccount)
}

// GetToken returns a token of the agent's account for permission. A token is cached for half of its
// lifetime, or until it expires if the request for a new one fails.
func (a *Accounts) GetToken(
	ctx context.Context, agent policy.Agent, permission *v1alpha1.ToolPermission,
) (feedapi.Credential, error) {
	account := a.GetServiceAccount(ctx, agent.ServiceAccount, permission)
	if account == nil {
		return feedapi.Credential{}, ErrPending
	}
	token, _ := a.tokens.Get(account.UID)
	if time.Until(token.Expires) > tokenLifetime/2 {
		return token, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	if err := a.apiClient.SubResource("token").Create(ctx, account, request); err != nil {
		if time.Now().Before(token.Expires) {
			return token, nil
		}
		return feedapi.Credential{}, fmt.Errorf("%w for ServiceAccount %s: %w",
			snapshot.ErrTransient, account.Name, err)
	}
	token = feedapi.Credential{Value: request.Status.Token, Expires: request.Status.ExpirationTimestamp.Time}
	a.tokens.Add(account.UID, token)
	return token, nil
}
