apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- bases/toolremit.dev_agentroles.yaml
- bases/toolremit.dev_clustertoolpermissions.yaml
- bases/toolremit.dev_clustertoolservers.yaml
- bases/toolremit.dev_toolapprovals.yaml
- bases/toolremit.dev_toolguardrails.yaml
- bases/toolremit.dev_toolpermissions.yaml
- bases/toolremit.dev_toolservers.yaml
# Deleting a CRD would delete every policy, so an uninstall leaves them.
labels:
- pairs:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
commonAnnotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
