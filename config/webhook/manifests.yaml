# Generated from charts/toolremit/templates/webhooks.yaml by make manifests. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: toolremit
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: manager
webhooks:
- name: mutate-pod.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /mutate-pod
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      toolremit.dev/agent: "true"
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
- name: mutate-toolapproval.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /mutate-toolapproval
  failurePolicy: Fail
  rules:
  - apiGroups: [toolremit.dev]
    apiVersions: [v1alpha1]
    resources: [toolapprovals]
    operations: [CREATE, UPDATE]
    scope: "*"
  matchConditions:
  # Removing a finalizer needs no manager, so a namespace can always finish terminating.
  - name: spec-is-new
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/component: manager
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  name: toolremit
webhooks:
- name: validate-pod.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /validate-pod
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      toolremit.dev/agent: "true"
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers, pods/status], operations: [UPDATE], scope: Namespaced}
  matchConditions:
  # Finalizers and the kubelet's status never wait for a manager.
  - name: confinement-may-change
    expression: >-
      request.operation != 'UPDATE' ||
      request.?subResource.orValue('') == 'ephemeralcontainers' ||
      object.metadata.?labels[?'toolremit.dev/agent'] != oldObject.metadata.?labels[?'toolremit.dev/agent'] ||
      object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image)
- name: validate-toolapproval.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /validate-toolapproval
  failurePolicy: Fail
  rules:
  - apiGroups: [toolremit.dev]
    apiVersions: [v1alpha1]
    resources: [toolapprovals]
    operations: [CREATE, UPDATE]
    scope: "*"
  matchConditions:
  # Removing a finalizer needs no manager, so a namespace can always finish terminating.
  - name: spec-is-new
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
- name: validate-policy.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /validate-policy
  failurePolicy: Fail
  rules:
  - apiGroups: [toolremit.dev]
    apiVersions: [v1alpha1]
    resources: [toolservers, toolpermissions, agentroles, toolguardrails, clustertoolservers, clustertoolpermissions]
    operations: [CREATE, UPDATE]
    scope: "*"
  matchConditions:
  # Removing a finalizer needs no manager, so a namespace can always finish terminating.
  - name: spec-is-new
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  # Whoever may edit a role can always stop it, with or without a manager.
  - name: does-more-than-suspend
    expression: >-
      request.operation == 'CREATE' || request.resource.resource != 'agentroles' ||
      !object.spec.?suspend.orValue(false) || oldObject.spec.exists(key, !(key in object.spec)) ||
      object.spec.exists(key, key != 'suspend' && (!(key in oldObject.spec) || object.spec[key] != oldObject.spec[key]))
- name: warn-policy.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
  # The manager fills in a secret path. With Fail, the API server's errors would show it to users.
  failurePolicy: Ignore
  rules:
  - apiGroups: [toolremit.dev]
    apiVersions: [v1alpha1]
    resources: [toolservers, toolpermissions, agentroles, toolguardrails, clustertoolservers, clustertoolpermissions]
    operations: [CREATE, UPDATE]
    scope: "*"
  matchConditions:
  # Removing a finalizer needs no manager, so a namespace can always finish terminating.
  - name: spec-is-new
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  # Whoever may edit a role can always stop it, with or without a manager.
  - name: does-more-than-suspend
    expression: >-
      request.operation == 'CREATE' || request.resource.resource != 'agentroles' ||
      !object.spec.?suspend.orValue(false) || oldObject.spec.exists(key, !(key in object.spec)) ||
      object.spec.exists(key, key != 'suspend' && (!(key in oldObject.spec) || object.spec[key] != oldObject.spec[key]))
- name: validate-role-deletion.toolremit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: toolremit-manager
      namespace: "toolremit-system"
      path: /validate-role-deletion
  failurePolicy: Fail
  rules:
  - {apiGroups: [toolremit.dev], apiVersions: [v1alpha1], resources: [agentroles], operations: [DELETE, UPDATE], scope: Namespaced}
  matchConditions:
  # A new owner lets the garbage collector delete the role.
  - name: deletes-or-adds-an-owner
    expression: >-
      request.operation == 'DELETE' ||
      object.metadata.?ownerReferences.orValue([]).exists(owner, !(owner in oldObject.metadata.?ownerReferences.orValue([])))
  # Whoever may use every permission needs no manager. Nor do the controllers that empty a namespace
  # and collect garbage, which may delete anything.
  - name: may-lift-restrictions
    expression: >-
      !authorizer.group('toolremit.dev').resource('toolpermissions').namespace(oldObject.metadata.namespace).check('use').allowed() &&
      !authorizer.group('*').resource('*').namespace(oldObject.metadata.namespace).check('delete').allowed()
