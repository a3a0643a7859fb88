---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: toolapprovals.toolremit.dev
spec:
  group: toolremit.dev
  names:
    categories:
    - toolremit
    kind: ToolApproval
    listKind: ToolApprovalList
    plural: toolapprovals
    shortNames:
    - tappr
    singular: toolapproval
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.call.serviceAccount
      name: Agent
      type: string
    - jsonPath: .spec.call.tool
      name: Tool
      type: string
    - jsonPath: .spec.decision
      name: Decision
      type: string
    - jsonPath: .spec.call.user
      name: User
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ToolApproval is a call that waits for an approver. The ledger
          creates it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ToolApprovalSpec contains a held call and the approver's
              decision on it.
            properties:
              call:
                description: call is the tool call that may run if it is approved.
                properties:
                  action:
                    description: 'action is the call''s action: read, write or delete.'
                    enum:
                    - read
                    - write
                    - delete
                    type: string
                  arguments:
                    description: arguments contains the complete final arguments as
                      JSON text, with invisible characters escaped.
                    maxLength: 524288
                    type: string
                  description:
                    description: description is the start of the tool's description
                      in the ToolServer's catalog.
                    maxLength: 2048
                    type: string
                  expires:
                    description: expires is the time at which the hold expires.
                    format: date-time
                    type: string
                  server:
                    description: server is the name of the ToolServer.
                    maxLength: 253
                    type: string
                  serviceAccount:
                    description: serviceAccount is the name of the agent's ServiceAccount.
                    maxLength: 253
                    type: string
                  session:
                    description: session is the ID of the conversation in which the
                      call is made.
                    maxLength: 1024
                    type: string
                  tool:
                    description: tool is the name of the tool.
                    maxLength: 256
                    type: string
                  user:
                    description: user is the end user on whose behalf the call is
                      made.
                    maxLength: 1024
                    type: string
                  why:
                    description: why identifies the parts of the policy that require
                      confirmation of the call.
                    properties:
                      guardrail:
                        description: guardrail is the name of the ToolGuardrail that
                          requires the confirmation.
                        maxLength: 256
                        type: string
                      labels:
                        description: labels contains the first 32 labels of the session,
                          if the policy reads them for this tool.
                        items:
                          maxLength: 128
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: atomic
                      message:
                        description: message is the message of that guardrail's rule.
                        maxLength: 2048
                        type: string
                      rule:
                        description: |-
                          rule is the rule that allows the call, as ROLE/PERMISSION/INDEX. Unless guardrail is set, this rule requires
                          the confirmation.
                        maxLength: 1024
                        type: string
                    type: object
                required:
                - action
                - arguments
                - expires
                - server
                - serviceAccount
                - tool
                type: object
                x-kubernetes-validations:
                - message: call is immutable
                  rule: self == oldSelf
              decidedBy:
                description: decidedBy is the user who set decision. The admission
                  webhook sets this field.
                maxLength: 1024
                type: string
              decision:
                description: decision is Approved or Denied. Setting it requires the
                  RBAC verb "approve".
                enum:
                - Approved
                - Denied
                type: string
              reason:
                description: |-
                  reason explains the decision, and can be set only in the same request as decision. The audit trail records
                  it, and the model reads the reason for a denial.
                maxLength: 1000
                type: string
            required:
            - call
            type: object
            x-kubernetes-validations:
            - message: a decision is final
              rule: '!has(oldSelf.decision) || (has(self.decision) && self.decision
                == oldSelf.decision)'
            - message: reason must be set together with decision
              rule: '!has(self.reason) || has(self.decision)'
            - message: reason cannot change after the decision
              rule: '!has(oldSelf.decision) || (has(self.reason) ? self.reason : "")
                == (has(oldSelf.reason) ? oldSelf.reason : "")'
          status:
            default:
              observedGeneration: -1
            description: ToolApprovalStatus is the state that the ledger has observed.
            properties:
              conditions:
                description: conditions always contains Ready, and contains Stalled
                  or Reconciling while that condition is true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: observedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              warnings:
                description: warnings lists the parts of the spec that are accepted
                  but have no effect.
                items:
                  maxLength: 1024
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
