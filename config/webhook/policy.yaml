# Generated from charts/toolremit/templates/admission-policy.yaml by make manifests. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-agents-need-a-sidecar
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchLabels:
        toolremit.dev/agent: "true"
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  validations:
  - expression: object.spec.?initContainers.orValue([]).exists(c, c.name == 'remit-proxy')
    message: This agent got no sidecar, because Toolremit is not installed. Install it, or remove the label toolremit.dev/agent to run the pod unconfined.
---
# A pod template that lacks the label by mistake would run with no sidecar and no egress lock. The API
# server evaluates this once for each AgentRole in the pod's namespace, and needs no manager for it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-agents-need-the-label
  labels:
    app.kubernetes.io/name: toolremit
spec:
  # Without the AgentRole CRD, Fail would deny every pod of the cluster.
  failurePolicy: Ignore
  paramKind: {apiVersion: toolremit.dev/v1alpha1, kind: AgentRole}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchExpressions:
      - {key: toolremit.dev/agent, operator: NotIn, values: ["true", "false"]}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  validations:
  # Every pod that names no ServiceAccount runs as default, so that name does not indicate an agent.
  - expression: >-
      object.spec.?serviceAccountName.orValue('default') == 'default' ||
      !(object.spec.serviceAccountName in params.spec.serviceAccounts)
    reason: Forbidden
    messageExpression: >-
      'The AgentRole ' + params.metadata.name + ' names this pod\'s ServiceAccount, but the pod would get no sidecar. ' +
      'Label it toolremit.dev/agent: "true", or "false" to run it unconfined.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolremit-agents-need-a-sidecar
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: toolremit-agents-need-a-sidecar
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolremit-agents-need-the-label
  labels:
    app.kubernetes.io/name: toolremit
spec:
  policyName: toolremit-agents-need-the-label
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
