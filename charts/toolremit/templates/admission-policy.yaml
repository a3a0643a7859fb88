{{- /* It outlasts the injection webhook, so that an agent which restarts after an uninstall does not run unconfined. */ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-agents-need-a-sidecar
  {{- include "toolremit.keep" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    {{- include "toolremit.onAgents" . | nindent 4 }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  validations:
  - expression: object.spec.?initContainers.orValue([]).exists(c, c.name == 'remit-proxy')
    message: This agent got no sidecar, because Toolremit is not installed. Install it, or remove the label toolremit.dev/agent to run the pod unconfined.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolremit-agents-need-a-sidecar
  {{- include "toolremit.keep" . | nindent 2 }}
spec:
  policyName: toolremit-agents-need-a-sidecar
  validationActions: [Deny]
---
# A pod template that lacks the label by mistake would run with no sidecar and no egress lock. The API
# server evaluates this once for each AgentRole in the pod's namespace, and needs no manager for it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-agents-need-the-label
  labels:
    {{- include "toolremit.labels" "" | nindent 4 }}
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
  name: toolremit-agents-need-the-label
  labels:
    {{- include "toolremit.labels" "" | nindent 4 }}
spec:
  policyName: toolremit-agents-need-the-label
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
