package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

// trailPolicy is the policy that a trail's calls are evaluated against. It is loaded for the namespace
// of each record's agent in turn. As in `remit proxy`, objects that name no namespace are in the
// agent's, unless -n is given.
type trailPolicy struct {
	policies *simulate.Policies
	// set is the most recently loaded manifest set.
	set *manifest.Set
	err error
}

// newTrailPolicy reads the policy from files, or else from the cluster. buildIndex is a method of manifest.Set.
func (a *app) newTrailPolicy(
	ctx context.Context, paths, records []string, buildIndex func(*manifest.Set) func(string) policy.Objects,
) (*trailPolicy, error) {
	if slices.Contains(paths, manifest.Stdin) && (len(records) == 0 || slices.Contains(records, manifest.Stdin)) {
		return nil, errors.New("standard input can carry the policy or the records, not both")
	}
	load, err := a.newNamespaceLoader(ctx, paths)
	if err != nil {
		return nil, err
	}
	trail := new(trailPolicy)
	var index func(namespace string) policy.Objects
	trail.policies = simulate.New(func(namespace string) policy.Objects {
		set, err := load(namespace)
		if err != nil {
			trail.err = cmp.Or(trail.err, err)
			return policy.Objects{}
		}
		if set != trail.set {
			trail.set = set
			index = buildIndex(set)
		}
		return index(namespace)
	})
	return trail, nil
}

func (a *app) newNamespaceLoader(
	ctx context.Context, paths []string,
) (func(namespace string) (*manifest.Set, error), error) {
	if len(paths) == 0 {
		cluster, err := a.newClusterClient()
		return func(namespace string) (*manifest.Set, error) { return a.readCluster(ctx, cluster, namespace) }, err
	}
	files, err := manifest.ReadFiles(paths, a.In)
	if err != nil {
		return nil, err
	}
	set, err := parseValidPolicy(files, a.getFileNamespace(), paths)
	return func(namespace string) (*manifest.Set, error) {
		if *a.kube.Namespace != "" || !set.OmitsNamespace {
			return set, nil
		}
		return manifest.Parse(files, namespace)
	}, err
}
