package manager

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/config/crd"
)

// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get,resourceNames=clustertoolservers.toolremit.dev;clustertoolpermissions.toolremit.dev;toolservers.toolremit.dev;toolpermissions.toolremit.dev;agentroles.toolremit.dev;toolguardrails.toolremit.dev;toolapprovals.toolremit.dev

var errStaleCRDs = errors.New(
	"the installed CRDs are older than this manager; upgrade the chart with its CRDs, or apply config/crd",
)

// checkCRDs compares the installed CRDs with those that this program was built with. The API server
// drops a field that its CRD lacks, and a dropped limit or condition would silently widen access.
func (r *replica) checkCRDs(ctx context.Context) error {
	files, err := fs.Glob(crd.Bases, "bases/*.yaml")
	if err != nil {
		return err
	}
	var missing []string
	for _, file := range files {
		var built, installed apiextensionsv1.CustomResourceDefinition
		text, err := fs.ReadFile(crd.Bases, file)
		if err := errors.Join(err, yaml.Unmarshal(text, &built)); err != nil {
			return err
		}
		if err := r.live.Get(ctx, client.ObjectKeyFromObject(&built), &installed); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading the CRDs: %w", err)
		}
		missing = append(
			missing, listMissingFields(built.Spec.Names.Kind, getServedSchema(&built), getServedSchema(&installed))...,
		)
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w; they lack %s", errStaleCRDs, strings.Join(missing, ", "))
	}
	return nil
}

// waitForCRDs blocks the cache's list requests while the CRDs are older than this manager, as after a rollback. An
// unreachable API server does not make the replica unready.
func (r *replica) waitForCRDs(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		stageErr := r.checkCRDs(ctx)
		if stageErr == nil || errors.Is(stageErr, errStaleCRDs) {
			r.health.setStageError(stageCRDs, stageErr)
		}
		return stageErr == nil, nil
	})
}

func getServedSchema(definition *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.JSONSchemaProps {
	for _, version := range definition.Spec.Versions {
		if version.Name == v1alpha1.GroupVersion.Version && version.Served && version.Schema != nil {
			return version.Schema.OpenAPIV3Schema
		}
	}
	return nil
}

func listMissingFields(path string, built, installed *apiextensionsv1.JSONSchemaProps) (missing []string) {
	if built == nil {
		return nil
	}
	if installed == nil {
		return []string{path}
	}
	for _, name := range slices.Sorted(maps.Keys(built.Properties)) {
		var field *apiextensionsv1.JSONSchemaProps
		if found, ok := installed.Properties[name]; ok {
			field = &found
		}
		missing = append(missing, listMissingFields(path+"."+name, new(built.Properties[name]), field)...)
	}
	return append(missing, listMissingFields(path+"[*]", getElementSchema(built), getElementSchema(installed))...)
}

func getElementSchema(schema *apiextensionsv1.JSONSchemaProps) *apiextensionsv1.JSONSchemaProps {
	switch {
	case schema.Items != nil:
		return schema.Items.Schema
	case schema.AdditionalProperties != nil:
		return schema.AdditionalProperties.Schema
	}
	return nil
}
