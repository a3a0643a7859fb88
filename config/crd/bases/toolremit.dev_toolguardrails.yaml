---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: toolguardrails.toolremit.dev
spec:
  group: toolremit.dev
  names:
    categories:
    - toolremit
    kind: ToolGuardrail
    listKind: ToolGuardrailList
    plural: toolguardrails
    shortNames:
    - tguard
    singular: toolguardrail
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.origins
      name: Origins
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
        description: ToolGuardrail restricts calls and origins across namespaces.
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
            description: |-
              ToolGuardrailSpec defines restrictions that no namespaced object can override, and token audiences that no
              namespaced object can allow.
            properties:
              block:
                description: block stops every tool call, model call and open stream
                  of one user, session or agent.
                properties:
                  agent:
                    description: agent is NAMESPACE/SERVICEACCOUNT. The block also
                      closes its egress entries.
                    maxLength: 317
                    minLength: 3
                    type: string
                  session:
                    description: session is the id of a session, of any user and agent.
                    maxLength: 256
                    minLength: 1
                    type: string
                  user:
                    description: user is the claim sub of an end user, from any issuer.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [user session agent] must
                    be set
                  rule: (has(self.user)?1:0)+(has(self.session)?1:0)+(has(self.agent)?1:0)
                    == 1
              expiresAt:
                description: expiresAt is the time at which the object stops being
                  in force. If omitted, it does not expire.
                format: date-time
                type: string
              limits:
                description: limits count the calls of every agent in the selected
                  namespaces. Namespaces never share a count.
                items:
                  description: Limit is a maximum number of calls, of model tokens,
                    or of a sum over calls. Only calls that run are counted.
                  properties:
                    amount:
                      description: |-
                        amount is a CEL expression, such as args.cents, whose sum over the calls may not exceed maximum. A call for
                        which it is not a number, or is negative, is denied.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    calls:
                      description: calls is the maximum number of calls that may run.
                      format: int32
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                    key:
                      description: key is a CEL expression, such as the user's tenant
                        ID. Each of its values has a separate counter.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    maximum:
                      description: maximum is the largest allowed sum of amount, with
                        at most 6 decimal places.
                      exclusiveMinimum: true
                      maximum: 1000000000000
                      minimum: 0
                      type: number
                    per:
                      description: |-
                        per selects the scope of the counter: each Agent, Namespace, User, Session or IdenticalCall is counted
                        separately. The default is Agent.
                      enum:
                      - Agent
                      - Namespace
                      - User
                      - Session
                      - IdenticalCall
                      type: string
                    tokens:
                      description: tokens is the number of input and output tokens
                        after which requests to a model are denied.
                      format: int64
                      maximum: 1000000000000
                      minimum: 1
                      type: integer
                    tools:
                      description: |-
                        tools are glob patterns that select the tools whose calls are counted. If omitted, all tools are counted.
                        A limit with tokens has none.
                      items:
                        maxLength: 1024
                        minLength: 1
                        type: string
                      maxItems: 128
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    window:
                      description: window is the sliding period over which calls are
                        counted, such as 1m or 24h.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: window must be a duration from 1s to 744h
                        rule: duration(self) >= duration('1s') && duration(self) <=
                          duration('744h')
                  type: object
                  x-kubernetes-validations:
                  - message: set per or key, not both
                    rule: '!(has(self.per) && has(self.key))'
                  - message: 'window may be left out only with per: Session'
                    rule: has(self.window) || (has(self.per) && self.per == 'Session')
                  - message: set exactly one of calls, tokens and amount
                    rule: '(has(self.calls) ? 1 : 0) + (has(self.tokens) ? 1 : 0)
                      + (has(self.amount) ? 1 : 0) == 1'
                  - message: set amount and maximum together
                    rule: has(self.amount) == has(self.maximum)
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              namespaceSelector:
                description: |-
                  namespaceSelector selects the namespaces that the guardrail applies to. If omitted, it applies to all
                  namespaces.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              notBefore:
                description: notBefore is the time at which the object comes into
                  force. If omitted, it is in force at once.
                format: date-time
                type: string
              origins:
                description: |-
                  origins are patterns for the only origins that ToolServers and egress entries may connect to, such as
                  http://*.*.svc:*. If omitted, the guardrail does not restrict origins.
                items:
                  maxLength: 1024
                  minLength: 1
                  type: string
                maxItems: 128
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              rules:
                description: rules lists conditions under which a call is denied or
                  must wait for an approver.
                items:
                  description: GuardrailRule applies an effect to the calls that match
                    a condition.
                  properties:
                    effect:
                      description: effect is Deny to deny a matching call, or Confirm
                        to require an approver for it.
                      enum:
                      - Deny
                      - Confirm
                      type: string
                    message:
                      description: message is the text that is returned to the model.
                      maxLength: 1024
                      type: string
                    when:
                      description: when is the CEL condition that selects calls. An
                        evaluation error counts as a match.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  required:
                  - effect
                  - when
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              tokenAudiences:
                description: |-
                  tokenAudiences are patterns for the origins, such as https://crm.example.com, for which the selected
                  namespaces get issued tokens. A namespace needs no entry for its own Services, or for Services that list it in
                  the annotation toolremit.dev/accept-tokens-from.
                items:
                  maxLength: 1024
                  minLength: 1
                  type: string
                maxItems: 128
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            default:
              observedGeneration: -1
            description: ToolGuardrailStatus is the state that the manager has observed.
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
