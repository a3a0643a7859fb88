---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: agentroles.toolremit.dev
spec:
  group: toolremit.dev
  names:
    categories:
    - toolremit
    kind: AgentRole
    listKind: AgentRoleList
    plural: agentroles
    shortNames:
    - arole
    singular: agentrole
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.serviceAccounts
      name: Agents
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.enforcingPods
      name: Enforcing
      type: integer
    - jsonPath: .spec.permissions
      name: Permissions
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: AgentRole grants ToolPermissions to agents, optionally only for
          calls made on behalf of matching users.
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
            description: AgentRoleSpec grants permissions to agents.
            properties:
              attributes:
                description: attributes are constants that CEL expressions can read
                  as role.attributes.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              clusterPermissions:
                description: |-
                  clusterPermissions lists the ClusterToolPermissions that the role grants. Each must select this namespace. The
                  role's author needs no RBAC verb on them.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
              confirmation:
                description: confirmation configures how the calls that this role
                  allows are held, if they need confirmation.
                properties:
                  elicit:
                    description: 'elicit asks the user about an MCP call with confirm:
                      User through the MCP client''s elicitation prompt.'
                    type: boolean
                  ttl:
                    description: ttl is how long a hold can be answered and used after
                      it was created. The default is 1h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: ttl must be a duration from 10s to 168h
                      rule: duration(self) >= duration('10s') && duration(self) <=
                        duration('168h')
                  wait:
                    description: |-
                      wait is how long a held call stays open for its answer, such as 5m. The Remit-Wait header overrides it. By
                      default, the sidecar responds at once.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: wait must be a duration from 1s to 168h
                      rule: duration(self) >= duration('1s') && duration(self) <=
                        duration('168h')
                type: object
              egress:
                description: egress lists TCP destinations, other than ToolServers,
                  that the agent may connect to through the egress lock.
                items:
                  description: Egress is a TCP destination.
                  properties:
                    cidr:
                      description: cidr is an IP address range, such as 10.0.8.0/24.
                      maxLength: 64
                      minLength: 1
                      type: string
                    host:
                      description: host is a DNS name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    port:
                      description: port is the TCP port.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                  required:
                  - port
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of host and cidr
                    rule: has(self.host) != has(self.cidr)
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              expiresAt:
                description: expiresAt is the time at which the object stops being
                  in force. If omitted, it does not expire.
                format: date-time
                type: string
              limits:
                description: |-
                  limits are rate limits and budgets for every caller that the role applies to. They are counted across all of
                  the agent's pods.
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
              notBefore:
                description: notBefore is the time at which the object comes into
                  force. If omitted, it is in force at once.
                format: date-time
                type: string
              permissions:
                description: |-
                  permissions lists the ToolPermissions in this namespace that the role grants. The role's author needs the RBAC
                  verb "use" on each of them.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
              serviceAccounts:
                description: |-
                  serviceAccounts lists the agents that the role applies to, by the name of the ServiceAccount that their pods
                  run as. Wildcards are not supported.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              suspend:
                description: suspend stops the role from granting anything. Its limits
                  and its permissions' restrictions still apply.
                type: boolean
              user:
                description: user restricts the role to calls that are made on behalf
                  of a matching end user.
                properties:
                  jwt:
                    description: jwt identifies the user by verifying the token in
                      the Remit-User-Token header.
                    properties:
                      audiences:
                        description: audiences lists the accepted audiences. The token's
                          "aud" claim must include at least one of them.
                        items:
                          maxLength: 1024
                          minLength: 1
                          type: string
                        maxItems: 128
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                      caBundle:
                        description: caBundle contains the PEM certificates that are
                          trusted for the issuer, instead of the public root CAs.
                        maxLength: 65536
                        type: string
                      issuer:
                        description: |-
                          issuer must equal the token's "iss" claim. If neither jwksURL nor jwks is set, the issuer's keys are found by
                          OIDC discovery.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      jwks:
                        description: jwks contains the issuer's public keys, as the
                          text of a JSON Web Key Set.
                        maxLength: 65536
                        type: string
                      jwksURL:
                        description: jwksURL is the URL of the issuer's JSON Web Key
                          Set.
                        maxLength: 2048
                        type: string
                    required:
                    - audiences
                    - issuer
                    type: object
                    x-kubernetes-validations:
                    - message: set jwksURL or jwks, not both
                      rule: '!(has(self.jwksURL) && has(self.jwks))'
                  trustHeader:
                    description: |-
                      trustHeader accepts the claims in the Remit-User header without verification. It restricts the model, but not
                      malicious code in the agent's container.
                    type: boolean
                  when:
                    description: when is a CEL condition on the user's claims. The
                      role applies only if it is true.
                    maxLength: 4096
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of jwt and trustHeader: true'
                  rule: has(self.jwt) != (has(self.trustHeader) && self.trustHeader)
            required:
            - serviceAccounts
            type: object
            x-kubernetes-validations:
            - message: egress is pod-wide, so it cannot be combined with user; put
                it in a role of its own
              rule: '!(has(self.egress) && has(self.user))'
          status:
            default:
              observedGeneration: -1
            description: AgentRoleStatus reports what the role grants and how many
              pods enforce it.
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
              deniedServiceAccounts:
                description: deniedServiceAccounts lists the ServiceAccounts for which
                  guardrails deny every call that the role grants.
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              enforcingPods:
                description: enforcingPods is the number of the role's pods whose
                  sidecar enforces the current version of the policy.
                format: int32
                type: integer
              grants:
                description: grants has an entry for each permission that is in effect.
                items:
                  description: GrantStatus describes what one permission grants to
                    a role.
                  properties:
                    credential:
                      description: credential is the type of credential that is sent
                        with calls to the granted tools.
                      enum:
                      - issued
                      - secret
                      - oauth2
                      - kubernetes
                      - none
                      type: string
                    permission:
                      description: permission is the name of the ToolPermission, or
                        cluster:NAME for a ClusterToolPermission.
                      maxLength: 261
                      type: string
                    scopes:
                      description: scopes lists the scopes that the credential is
                        limited to.
                      items:
                        type: string
                      maxItems: 6144
                      type: array
                      x-kubernetes-list-type: atomic
                    server:
                      description: server is the name of the permission's ToolServer.
                      maxLength: 253
                      type: string
                    tools:
                      description: tools lists the granted tools.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 2048
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - credential
                  - permission
                  - server
                  type: object
                maxItems: 512
                type: array
                x-kubernetes-list-map-keys:
                - permission
                x-kubernetes-list-type: map
              observedGeneration:
                description: observedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              pods:
                description: pods is the number of running agent pods that use one
                  of the role's ServiceAccounts.
                format: int32
                type: integer
              unlockedPods:
                description: unlockedPods is the number of the role's pods that run
                  without the egress lock.
                format: int32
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
