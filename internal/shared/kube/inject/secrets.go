package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// IsCredential reports whether a Secret of the pod's namespace has the credential label.
type IsCredential func(secret string) bool

// ListSecrets returns the names of the Secrets that pod uses, none of which may be a credential.
func ListSecrets(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		names = append(names, listVolumeSecrets(&pod.Spec.Volumes[i].VolumeSource)...)
	}
	for _, w := range listWorkloads(pod) {
		names = append(names, w.listSecrets()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listSecrets returns the names of the Secrets in the container's environment variables.
func (w workloadContainer) listSecrets() (names []string) {
	for _, variable := range w.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			names = append(names, from.SecretKeyRef.Name)
		}
	}
	for _, from := range w.EnvFrom {
		if from.SecretRef != nil {
			names = append(names, from.SecretRef.Name)
		}
	}
	return names
}

func (p *violations) denyCredentials(field string, secrets []string, isCredential IsCredential) {
	for _, secret := range secrets {
		if isCredential != nil && isCredential(secret) {
			p.addf("%s: the Secret %q is labelled %s, so only the sidecar may have it; "+
				"name it in a ToolPermission instead", field, secret, v1alpha1.LabelCredential)
		}
	}
}

// listVolumeSecrets returns the names of the Secrets that a volume mounts or passes to its driver.
//
//nolint:staticcheck // A pod can still use the deprecated volume types.
func listVolumeSecrets(v *corev1.VolumeSource) (names []string) {
	var reference *corev1.LocalObjectReference
	switch {
	case v.Secret != nil:
		return []string{v.Secret.SecretName}
	case v.AzureFile != nil:
		return []string{v.AzureFile.SecretName}
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	case v.CSI != nil:
		reference = v.CSI.NodePublishSecretRef
	case v.FlexVolume != nil:
		reference = v.FlexVolume.SecretRef
	case v.CephFS != nil:
		reference = v.CephFS.SecretRef
	case v.Cinder != nil:
		reference = v.Cinder.SecretRef
	case v.ISCSI != nil:
		reference = v.ISCSI.SecretRef
	case v.RBD != nil:
		reference = v.RBD.SecretRef
	case v.ScaleIO != nil:
		reference = v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		reference = v.StorageOS.SecretRef
	}
	if reference != nil {
		names = append(names, reference.Name)
	}
	return names
}
