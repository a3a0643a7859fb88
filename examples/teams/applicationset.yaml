# One Argo CD application for platform/, and one for each directory in teams/.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: agent-policy
  namespace: argocd
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
  - git:
      repoURL: https://git.example.com/platform/agent-policy.git
      revision: main
      directories:
      - path: platform
      - path: teams/*
  template:
    metadata:
      name: agent-policy-{{.path.basename}}
    spec:
      project: default
      source:
        repoURL: https://git.example.com/platform/agent-policy.git
        targetRevision: main
        path: "{{.path.path}}"
      destination:
        name: in-cluster
        namespace: "{{.path.basename}}"
      syncPolicy:
        # Without prune, a permission deleted from Git would stay in force.
        automated: {prune: true, selfHeal: true}
        syncOptions: [ServerSideApply=true]
