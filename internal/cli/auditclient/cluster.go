package auditclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// DefaultNamespace is where the chart installs the ledger.
const DefaultNamespace = "toolremit-system"

// tokenSeconds is the minimum token lifetime that the API server grants.
const tokenSeconds = 600

// ClusterConfig holds the connection settings of a cluster's ledger.
type ClusterConfig struct {
	// Kube acts as the user.
	Kube *rest.Config
	// Namespace is the ledger's, and defaults to DefaultNamespace.
	Namespace string
	// URL reaches the ledger directly, trusting CAFile, and not through the API server's service proxy.
	URL, CAFile string
}

type clusterClient struct {
	api       client.Client
	namespace string
	url       string
	http      *http.Client
	// tokens caches auditor tokens by the namespace to read. They expire after a minute, so that a revoked
	// permission takes effect.
	tokens *expirable.LRU[string, string]
}

// OpenCluster returns the client of a cluster's ledger. Records come from the ledger, and approvals are
// ToolApproval objects.
func OpenCluster(config ClusterConfig) (Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), authenticationv1.AddToScheme(scheme),
		v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	api, err := client.New(config.Kube, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	c := &clusterClient{api: api, namespace: cmp.Or(config.Namespace, DefaultNamespace),
		url:    strings.TrimSuffix(config.URL, "/"),
		tokens: expirable.NewLRU[string, string](256, nil, time.Minute)}
	restConfig := config.Kube
	if c.url == "" {
		base, _, err := rest.DefaultServerUrlFor(restConfig)
		if err != nil {
			return nil, err
		}
		const ledgerProxy = "services/https:toolremit-ledger:8443/proxy"
		c.url = base.JoinPath("api/v1/namespaces", url.PathEscape(c.namespace), ledgerProxy).String()
	} else {
		if !strings.HasPrefix(c.url, "https://") {
			return nil, fmt.Errorf("the ledger's URL %q must start with https://", c.url)
		}
		restConfig = &rest.Config{Host: c.url, CAFile: config.CAFile}
	}
	if c.http, err = rest.HTTPClientFor(restConfig); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *clusterClient) Close() error {
	c.http.CloseIdleConnections()
	return nil
}

func (c *clusterClient) ListCalls(ctx context.Context, query store.Query) (page store.Page, err error) {
	err = c.sendQuery(ctx, ledgerapi.PathCalls, store.QueryRequest{Query: query}, &page)
	return page, err
}

func (c *clusterClient) ListChanges(
	ctx context.Context, filter store.Filter, position string,
) (page store.Page, err error) {
	err = c.sendQuery(ctx, ledgerapi.PathChanges, store.QueryRequest{Filter: filter, After: position}, &page)
	return page, err
}

func (c *clusterClient) CountCalls(
	ctx context.Context, filter store.Filter, step time.Duration,
) (buckets []store.Bucket, err error) {
	err = c.sendQuery(ctx, ledgerapi.PathCounts, store.QueryRequest{Filter: filter, Step: step}, &buckets)
	return buckets, err
}

func (c *clusterClient) Verify(ctx context.Context, namespace string) (reports []store.Report, err error) {
	err = c.sendQuery(ctx, ledgerapi.PathVerify, store.QueryRequest{Namespace: namespace}, &reports)
	return reports, err
}

// permanentError is an error that a retry would not fix.
type permanentError struct{ error }

func isTransient(err error) bool {
	_, isPermanent := errors.AsType[permanentError](err)
	return !isPermanent && !errors.Is(err, store.ErrMalformed)
}

func (c *clusterClient) sendQuery(ctx context.Context, path string, query store.QueryRequest, result any) error {
	token, err := c.getToken(ctx, query.Namespace)
	if err != nil {
		return err
	}
	parameter, err := json.Marshal(query, ledgerapi.JSONOptions)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		c.url+path+"?"+url.Values{ledgerapi.QueryParameter: {string(parameter)}}.Encode(), nil)
	if err != nil {
		return err
	}
	request.Header.Set(ledgerapi.HeaderToken, token)
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("the ledger cannot be reached: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return json.UnmarshalRead(response.Body, result, ledgerapi.JSONOptions)
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	// The service proxy responds with a Status, and the ledger with text.
	var status struct {
		Message string `json:"message"`
	}
	_ = json.Unmarshal(body, &status)
	err = fmt.Errorf("querying the ledger in %s: %s", c.namespace,
		cmp.Or(status.Message, string(bytes.TrimSpace(body)), response.Status))
	if response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusTooManyRequests {
		return permanentError{err}
	}
	return err
}

// getToken returns a token that can read namespace. It tries that namespace's auditor ServiceAccount first, then
// the one that reads all namespaces.
func (c *clusterClient) getToken(ctx context.Context, namespace string) (string, error) {
	if token, ok := c.tokens.Get(namespace); ok {
		return token, nil
	}
	var firstErr error
	for _, tokenNamespace := range []string{cmp.Or(namespace, c.namespace), c.namespace} {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			Audiences: []string{ledgerapi.AuditAudience}, ExpirationSeconds: new(int64(tokenSeconds))}}
		err := c.api.SubResource("token").Create(ctx,
			&corev1.ServiceAccount{Namespace: tokenNamespace, Name: ledgerapi.AuditorServiceAccount}, request)
		if err == nil {
			c.tokens.Add(namespace, request.Status.Token)
			return request.Status.Token, nil
		}
		if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return "", err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if apierrors.IsForbidden(firstErr) {
		return "", permanentError{
			fmt.Errorf("reading the audit trail needs the auditor role in the namespace %s: %w",
				cmp.Or(namespace, c.namespace), firstErr),
		}
	}
	if namespace == "" {
		return "", permanentError{fmt.Errorf("no ledger has started in the namespace %s: %w", c.namespace, firstErr)}
	}
	return "", permanentError{
		fmt.Errorf("no agent in the namespace %s has reported to a ledger in %s yet", namespace, c.namespace),
	}
}
