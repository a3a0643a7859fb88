---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clustertoolpermissions.toolremit.dev
spec:
  group: toolremit.dev
  names:
    categories:
    - toolremit
    kind: ClusterToolPermission
    listKind: ClusterToolPermissionList
    plural: clustertoolpermissions
    shortNames:
    - ctperm
    singular: clustertoolpermission
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.server
      name: Server
      type: string
    - jsonPath: .status.tools
      name: Tools
      type: integer
    - jsonPath: .status.namespaces
      name: Namespaces
      type: integer
    - jsonPath: .spec.mode
      name: Mode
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
        description: ClusterToolPermission defines the allowed calls to a ClusterToolServer,
          for the namespaces that it selects.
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
              ClusterToolPermissionSpec is a ToolPermission's spec, and the namespaces that may use it. Its server is a
              ClusterToolServer, and its Secrets are in the operator's namespace.
            properties:
              credential:
                description: credential is attached to the calls that this permission
                  allows. The default is an issued token.
                properties:
                  issued:
                    description: issued is a short-lived JWT signed by the manager,
                      scoped to this permission's tools and actions.
                    type: object
                  kubernetes:
                    description: kubernetes is a short-lived token of a ServiceAccount
                      that has exactly the listed RBAC rules.
                    properties:
                      allowSidecarBypass:
                        description: |-
                          allowSidecarBypass allows rules with which an agent could bypass its sidecar, such as reading Secrets, running
                          commands in pods or creating workloads. If it is false, such rules are invalid.
                        type: boolean
                      origins:
                        description: origins lists the origins that may receive the
                          token, in addition to the API server.
                        items:
                          maxLength: 1024
                          minLength: 1
                          type: string
                        maxItems: 128
                        type: array
                        x-kubernetes-list-type: atomic
                      rules:
                        description: rules are the only RBAC rules that the token
                          has. The permission's author must have every right in them.
                        items:
                          description: RBACRule is one rule of a Kubernetes Role.
                          properties:
                            apiGroups:
                              description: apiGroups lists the API groups of the resources;
                                "" is the core group.
                              items:
                                maxLength: 253
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: atomic
                            resourceNames:
                              description: resourceNames restricts the rule to the
                                objects with these names.
                              items:
                                maxLength: 1024
                                minLength: 1
                                type: string
                              maxItems: 128
                              type: array
                              x-kubernetes-list-type: atomic
                            resources:
                              description: resources lists the resource types, such
                                as pods or pods/log.
                              items:
                                maxLength: 1024
                                minLength: 1
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: atomic
                            verbs:
                              description: verbs lists the allowed verbs, such as
                                get or list.
                              items:
                                maxLength: 1024
                                minLength: 1
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - apiGroups
                          - resources
                          - verbs
                          type: object
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - rules
                    type: object
                  none:
                    description: none sends no credential.
                    type: object
                  oauth2:
                    description: oauth2 is a token from an OAuth 2.0 token endpoint.
                    properties:
                      audience:
                        description: audience is the audience to request for the token.
                        maxLength: 2048
                        type: string
                      caBundle:
                        description: caBundle contains the PEM certificates that are
                          trusted for tokenURL, instead of the public root CAs.
                        maxLength: 65536
                        type: string
                      clientID:
                        description: clientID identifies the client.
                        maxLength: 512
                        minLength: 1
                        type: string
                      clientSecret:
                        description: clientSecret authenticates the client.
                        properties:
                          key:
                            description: key is the key of the value within the Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: name is the name of the Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      flow:
                        description: |-
                          flow is ClientCredentials (the default) or TokenExchange, which exchanges the verified user's token for one
                          with a narrower scope (RFC 8693).
                        enum:
                        - ClientCredentials
                        - TokenExchange
                        type: string
                      scopes:
                        description: scopes lists the OAuth scopes to request for
                          the token.
                        items:
                          maxLength: 512
                          type: string
                        maxItems: 64
                        type: array
                        x-kubernetes-list-type: set
                      tokenURL:
                        description: |-
                          tokenURL is the token endpoint. The client secret's toolremit.dev/send-to annotation must list both this URL's
                          origin and the ToolServer's origin.
                        maxLength: 2048
                        type: string
                        x-kubernetes-validations:
                        - message: tokenURL must start with http:// or https://
                          rule: self.startsWith('http://') || self.startsWith('https://')
                    required:
                    - clientID
                    - clientSecret
                    - tokenURL
                    type: object
                  secret:
                    description: secret is the value of a Secret.
                    properties:
                      header:
                        description: |-
                          header is the name of the request header that carries the value, with no prefix. If omitted, the value is sent
                          as a bearer token, or in the header that an LLM server's provider expects.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9_-]+$
                        type: string
                      key:
                        description: key is the key of the value within the Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: name is the name of the Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of issued, secret, oauth2, kubernetes and
                    none
                  rule: '[has(self.issued), has(self.secret), has(self.oauth2), has(self.kubernetes),
                    has(self.none)].exists_one(set, set)'
              endpoints:
                description: |-
                  endpoints grants more of an LLM server's API. Files uploads, lists and deletes files, and FileContent downloads
                  them. Conversations reads and changes stored conversations. Background starts and polls background responses.
                  Audio and Images also need this permission to grant their model. Generation, compaction, token counts,
                  embeddings and the list of models need no entry.
                items:
                  description: Endpoint is a group of an LLM server's requests that
                    cannot deliver a tool call.
                  enum:
                  - Audio
                  - Background
                  - Conversations
                  - FileContent
                  - Files
                  - Images
                  - Moderations
                  type: string
                maxItems: 16
                type: array
                x-kubernetes-list-type: set
              expiresAt:
                description: expiresAt is the time at which the object stops being
                  in force. If omitted, it does not expire.
                format: date-time
                type: string
              frameworkTools:
                description: |-
                  frameworkTools are glob patterns for the tools that an agent framework adds to a model request for its own
                  control flow, such as structured output and handoffs. They need no catalog entry, and take any arguments. Their
                  calls are recorded as reads, and guardrails apply to them. A tool of the catalog never matches.
                items:
                  maxLength: 256
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              limits:
                description: |-
                  limits count the calls whose tool and action, model, resource or prompt this permission names, for every caller
                  who has it, whichever permission or role allows the call.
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
              mcp:
                description: mcp grants an MCP server's resources, prompts and client
                  features.
                properties:
                  features:
                    description: features lists the client capabilities that the server
                      may request from the agent.
                    items:
                      description: Feature is a client capability that an MCP server
                        may request from the agent.
                      enum:
                      - Sampling
                      - Elicitation
                      - Roots
                      type: string
                    maxItems: 3
                    type: array
                    x-kubernetes-list-type: set
                  prompts:
                    description: prompts are glob patterns for the prompts that may
                      be listed and fetched.
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  resources:
                    description: resources are patterns for the resource URIs that
                      may be listed, read and subscribed to.
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              mode:
                description: |-
                  mode is Enforce (the default) or Audit. In Audit mode, a failed argument check is recorded and the call is
                  allowed, unless one of the caller's enforcing permissions names the same tool and action.
                enum:
                - Enforce
                - Audit
                type: string
              models:
                description: |-
                  models are glob patterns for the models of an LLM server that may be called. If omitted, all models are
                  allowed.
                items:
                  maxLength: 256
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              namespaceSelector:
                description: |-
                  namespaceSelector selects the namespaces whose AgentRoles may list this permission in clusterPermissions. An
                  empty selector, {}, selects every namespace.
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
              rules:
                description: 'rules lists the allowed calls. Rules are additive: a
                  call is allowed if any one rule allows it.'
                items:
                  description: Rule allows the calls that satisfy all of its fields.
                  properties:
                    actions:
                      description: actions lists the allowed actions.
                      items:
                        description: Action is what a call does to its resource.
                        enum:
                        - read
                        - write
                        - delete
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    arguments:
                      additionalProperties:
                        description: Constraint restricts the value of one argument.
                        properties:
                          bind:
                            description: |-
                              bind is a CEL expression that gives the only allowed value. The value is filled in when the argument is
                              absent, and the argument is hidden from the model.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          default:
                            description: default is a CEL expression whose value is
                              filled in when the argument is absent.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          emails:
                            description: emails are the allowed email address patterns,
                              such as *@example.com.
                            items:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            maxItems: 128
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: atomic
                          except:
                            description: except are case-insensitive patterns for
                              values that are denied even if they match paths, urls
                              or emails.
                            items:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            maxItems: 128
                            type: array
                            x-kubernetes-list-type: atomic
                          optional:
                            description: optional allows the argument to be absent
                              or null.
                            type: boolean
                          paths:
                            description: 'paths are the allowed file path patterns:
                              * matches within one segment, and ** matches across
                              segments.'
                            items:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            maxItems: 128
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: atomic
                          schema:
                            description: schema is a JSON Schema that the value must
                              also satisfy.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          urls:
                            description: urls are the allowed URL patterns, such as
                              https://*.example.com/docs/**.
                            items:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            maxItems: 128
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                        x-kubernetes-validations:
                        - message: set bind or default, not both
                          rule: '!(has(self.bind) && has(self.default))'
                        - message: set only one of paths, urls and emails
                          rule: '(has(self.paths) ? 1 : 0) + (has(self.urls) ? 1 :
                            0) + (has(self.emails) ? 1 : 0) <= 1'
                        - message: except needs paths, urls or emails
                          rule: '!has(self.except) || has(self.paths) || has(self.urls)
                            || has(self.emails)'
                      description: arguments maps an argument's name, or a selector
                        such as files[*].path, to the constraint on its value.
                      maxProperties: 64
                      type: object
                    confirm:
                      description: |-
                        confirm defines who must approve a call before it runs. The default is None for reads, and Approver for writes
                        and deletes.
                      enum:
                      - None
                      - User
                      - Approver
                      type: string
                    message:
                      description: message is the text that is returned to the model
                        if the "arguments" or "when" field denies the call.
                      maxLength: 1024
                      type: string
                    redact:
                      description: redact masks parts of the result before the agent
                        or the audit trail sees it.
                      properties:
                        fields:
                          description: |-
                            fields are selectors for the values to mask, such as leads[*].ssn. In text that is not JSON, the selector's
                            last key is the field name.
                          items:
                            maxLength: 1024
                            minLength: 1
                            type: string
                          maxItems: 128
                          type: array
                          x-kubernetes-list-type: atomic
                        patterns:
                          description: patterns are RE2 regular expressions whose
                            matches are masked.
                          items:
                            maxLength: 1024
                            minLength: 1
                            type: string
                          maxItems: 128
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    tools:
                      description: tools are glob patterns that select tools from
                        the server's catalog.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    when:
                      description: when is a CEL condition that must also be true
                        for the rule to allow a call.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  required:
                  - actions
                  - tools
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              server:
                description: server is the name of a ToolServer in this namespace.
                maxLength: 253
                minLength: 1
                type: string
              user:
                description: |-
                  user requires each call to have a verified end user. It is the only source of the CEL variable "user" for
                  this permission.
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
                required:
                - jwt
                type: object
            required:
            - namespaceSelector
            - server
            type: object
          status:
            default:
              observedGeneration: -1
            description: ClusterToolPermissionStatus is the state that the manager
              has observed.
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
              namespaces:
                description: namespaces is the number of namespaces that namespaceSelector
                  selects.
                format: int32
                type: integer
              observedGeneration:
                description: observedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              tools:
                description: tools is the number of tools in the server's catalog
                  that the rules match.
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
