package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Apply applies YAML manifests server-side as an administrator. namespace is the default for namespaced objects.
func (c *Cluster) Apply(t T, namespace, manifests string) {
	t.Helper()
	_, err := c.TryApply("", namespace, manifests)
	requireNoError(t, err)
}

// TryApply is Apply, impersonating user unless user is empty. It returns the API server's warnings and its first
// error.
func (c *Cluster) TryApply(user, namespace, manifests string, options ...client.ApplyOption) ([]string, error) {
	var warnings warningList
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = user
	config.WarningHandlerWithContext = &warnings
	userClient, err := client.New(config, client.Options{Scheme: c.Client.Scheme(), Mapper: c.Client.RESTMapper()})
	if err != nil {
		return nil, err
	}
	objects, err := decodeManifests(manifests)
	if err != nil {
		return nil, err
	}
	options = append(options, client.FieldOwner("test"), client.ForceOwnership)
	for _, object := range objects {
		if namespaced, _ := userClient.IsObjectNamespaced(object); namespaced && object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		configuration := client.ApplyConfigurationFromUnstructured(object)
		if err := userClient.Apply(context.Background(), configuration, options...); err != nil {
			return warnings, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return warnings, nil
}

func decodeManifests(manifests string) ([]*unstructured.Unstructured, error) {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	var objects []*unstructured.Unstructured
	for {
		var content map[string]any
		switch err := decoder.Decode(&content); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case len(content) > 0:
			objects = append(objects, &unstructured.Unstructured{Object: content})
		}
	}
}

type warningList []string

func (w *warningList) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	*w = append(*w, text)
}
