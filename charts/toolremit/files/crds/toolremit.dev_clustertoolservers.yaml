---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clustertoolservers.toolremit.dev
spec:
  group: toolremit.dev
  names:
    categories:
    - toolremit
    kind: ClusterToolServer
    listKind: ClusterToolServerList
    plural: clustertoolservers
    shortNames:
    - ctsrv
    singular: clustertoolserver
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.protocol
      name: Protocol
      type: string
    - jsonPath: .status.tools
      name: Tools
      type: integer
    - jsonPath: .spec.url
      name: URL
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
        description: ClusterToolServer describes a server that the platform owns.
          Agents call it through the gateway.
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
            description: ToolServerSpec defines a server's address and its tools.
            properties:
              allowedFields:
                description: |-
                  allowedFields lists top-level fields of an LLM request that are forwarded unchecked. A request with any other
                  field that Toolremit does not recognize is denied. A field that Toolremit checks is checked even if it is
                  listed.
                items:
                  maxLength: 128
                  pattern: ^[A-Za-z0-9_-]+$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              caBundle:
                description: caBundle contains the PEM certificates that are trusted
                  for this server, instead of the public root CAs.
                maxLength: 65536
                type: string
              delegate:
                description: |-
                  delegate selects tools that are offered to the model but run on another ToolServer, which enforces policy for
                  them.
                items:
                  description: Delegate assigns the tools whose names have a prefix
                    to another ToolServer.
                  properties:
                    prefix:
                      description: prefix is the text that the agent's framework prepends
                        to the other server's tool names. It may be empty.
                      maxLength: 128
                      type: string
                    server:
                      description: server is the name of the ToolServer that enforces
                        policy for these tools.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - server
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              headers:
                additionalProperties:
                  type: string
                description: |-
                  headers are constant HTTP headers that are set on every request to the server. They are not treated as
                  secrets.
                maxProperties: 32
                type: object
              inspect:
                description: inspect posts each result to a classifier before the
                  agent sees it.
                properties:
                  timeout:
                    description: timeout is the maximum time to wait for the classifier's
                      response. The default is 10s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: timeout must be a positive duration, such as 5s
                      rule: duration(self) > duration('0s')
                  url:
                    description: url receives a POST request for each result. The
                      server's caBundle also applies to this URL.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: url must start with http:// or https://
                      rule: self.startsWith('http://') || self.startsWith('https://')
                required:
                - url
                type: object
              maxMessageBytes:
                description: |-
                  maxMessageBytes is the maximum size of one message from an MCP server. A call whose result is larger returns
                  an error. The default is 32 MiB. The sidecar needs about four times as much memory.
                format: int32
                maximum: 268435456
                minimum: 4096
                type: integer
              parameters:
                description: |-
                  parameters lists the query, header and cookie parameters that every tool of an HTTP server accepts. A tool's
                  own parameter with the same name and location replaces one of these.
                items:
                  description: HTTPParameter maps an argument to a part of a request,
                    as an OpenAPI parameter does.
                  properties:
                    argument:
                      description: |-
                        argument is the parameter's name in inputSchema and in rules. The default is name. It distinguishes two
                        parameters that have the same name in different locations.
                      maxLength: 256
                      type: string
                    contentType:
                      description: |-
                        contentType is the media type of a value that is serialized as a document, such as application/json, instead
                        of with a style.
                      maxLength: 256
                      type: string
                    explode:
                      description: |-
                        explode specifies whether each item of an array, or property of an object, is a separate parameter. The default
                        is true for the styles form, cookie and deepObject, and false for the others.
                      type: boolean
                    file:
                      description: |-
                        file marks a part of a multipart body, or $body, as a file. Its argument is an object with the file's name,
                        type, size and sha256, or an array of such objects.
                      type: boolean
                    in:
                      description: |-
                        in is the parameter's location: path, query, header, cookie, body for a field of the body, or querystring for
                        the entire query string.
                      enum:
                      - path
                      - query
                      - querystring
                      - header
                      - cookie
                      - body
                      type: string
                    multiSegment:
                      description: multiSegment allows the value of a path parameter
                        to contain slashes, as a file's path does.
                      type: boolean
                    name:
                      description: name is the parameter's name in the request. In
                        the body, the name $body stands for the entire body.
                      maxLength: 256
                      minLength: 1
                      type: string
                    style:
                      description: style is the parameter's OpenAPI style. The default
                        is simple in the path and in a header, and form elsewhere.
                      enum:
                      - simple
                      - label
                      - matrix
                      - form
                      - cookie
                      - spaceDelimited
                      - pipeDelimited
                      - tabDelimited
                      - deepObject
                      type: string
                  required:
                  - in
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              protocol:
                description: protocol is MCP (Streamable HTTP), HTTP, Anthropic, OpenAI,
                  or Local for in-process tools.
                enum:
                - MCP
                - HTTP
                - Anthropic
                - OpenAI
                - Local
                type: string
              timeout:
                description: |-
                  timeout is the maximum duration of one call. It does not apply to MCP notification streams. The default is
                  10m.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: timeout must be a positive duration, such as 30s or 5m
                  rule: duration(self) > duration('0s')
              tools:
                description: tools is the server's tool catalog. A tool that is not
                  listed here cannot be granted or called.
                items:
                  description: Tool is one entry of a server's catalog.
                  properties:
                    action:
                      description: |-
                        action is the tool's action: read, write or delete. If omitted, it is derived from the method of an HTTP tool,
                        and is write for any other tool.
                      enum:
                      - read
                      - write
                      - delete
                      type: string
                    actionFrom:
                      description: actionFrom derives the action from one of the call's
                        arguments.
                      properties:
                        argument:
                          description: argument is the name of a top-level string
                            argument.
                          maxLength: 256
                          minLength: 1
                          type: string
                        values:
                          additionalProperties:
                            description: Action is what a call does to its resource.
                            enum:
                            - read
                            - write
                            - delete
                            type: string
                          description: values maps each value of the argument to an
                            action. A call with any other value is denied.
                          maxProperties: 128
                          minProperties: 1
                          type: object
                      required:
                      - argument
                      - values
                      type: object
                    description:
                      description: description is the description of the tool that
                        the model receives.
                      maxLength: 32768
                      type: string
                    digest:
                      description: |-
                        digest pins an MCP server's definition of the tool. While the server's definition has a different digest, the
                        tool is hidden and calls to it are denied.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    http:
                      description: http is the route of this tool on an HTTP server.
                      properties:
                        contentTypes:
                          description: |-
                            contentTypes lists the media types that the server accepts for this request's body. A body of any other type
                            is denied. The default is application/json. If the body is a file, an entry can be a range such as image/*.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: atomic
                        method:
                          description: method is the request's method.
                          enum:
                          - GET
                          - HEAD
                          - OPTIONS
                          - QUERY
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        parameters:
                          description: parameters describes the arguments whose location,
                            name or serialization is not the default.
                          items:
                            description: HTTPParameter maps an argument to a part
                              of a request, as an OpenAPI parameter does.
                            properties:
                              argument:
                                description: |-
                                  argument is the parameter's name in inputSchema and in rules. The default is name. It distinguishes two
                                  parameters that have the same name in different locations.
                                maxLength: 256
                                type: string
                              contentType:
                                description: |-
                                  contentType is the media type of a value that is serialized as a document, such as application/json, instead
                                  of with a style.
                                maxLength: 256
                                type: string
                              explode:
                                description: |-
                                  explode specifies whether each item of an array, or property of an object, is a separate parameter. The default
                                  is true for the styles form, cookie and deepObject, and false for the others.
                                type: boolean
                              file:
                                description: |-
                                  file marks a part of a multipart body, or $body, as a file. Its argument is an object with the file's name,
                                  type, size and sha256, or an array of such objects.
                                type: boolean
                              in:
                                description: |-
                                  in is the parameter's location: path, query, header, cookie, body for a field of the body, or querystring for
                                  the entire query string.
                                enum:
                                - path
                                - query
                                - querystring
                                - header
                                - cookie
                                - body
                                type: string
                              multiSegment:
                                description: multiSegment allows the value of a path
                                  parameter to contain slashes, as a file's path does.
                                type: boolean
                              name:
                                description: name is the parameter's name in the request.
                                  In the body, the name $body stands for the entire
                                  body.
                                maxLength: 256
                                minLength: 1
                                type: string
                              style:
                                description: style is the parameter's OpenAPI style.
                                  The default is simple in the path and in a header,
                                  and form elsewhere.
                                enum:
                                - simple
                                - label
                                - matrix
                                - form
                                - cookie
                                - spaceDelimited
                                - pipeDelimited
                                - tabDelimited
                                - deepObject
                                type: string
                            required:
                            - in
                            - name
                            type: object
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        path:
                          description: path is a path template, relative to the server's
                            url. Each {name} is a placeholder for a path parameter.
                          maxLength: 1024
                          pattern: ^/
                          type: string
                        query:
                          description: |-
                            query lists arguments that are sent in the query string. It is a short form of parameters with in: query.
                            An argument that is declared nowhere is sent in the body, or in the query string if the method is GET, HEAD or
                            OPTIONS, or a DELETE that has neither query nor contentTypes.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 128
                          type: array
                          x-kubernetes-list-type: set
                        style:
                          description: style is the style of every query parameter
                            and form field that does not have its own.
                          enum:
                          - simple
                          - label
                          - matrix
                          - form
                          - cookie
                          - spaceDelimited
                          - pipeDelimited
                          - tabDelimited
                          - deepObject
                          type: string
                        url:
                          description: url replaces the server's url for this tool,
                            as for an API that receives uploads on another host.
                          maxLength: 2048
                          pattern: ^https?://
                          type: string
                      required:
                      - method
                      - path
                      type: object
                    inputSchema:
                      description: inputSchema is the JSON Schema that the arguments
                        must satisfy.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: name is the tool's name. It is compared exactly.
                      maxLength: 256
                      minLength: 1
                      type: string
                    sessionLabels:
                      description: sessionLabels are added to every session that calls
                        the tool.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set action or actionFrom, not both
                    rule: '!(has(self.action) && has(self.actionFrom))'
                maxItems: 2048
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              url:
                description: url is the MCP endpoint, or the base URL of an HTTP or
                  LLM API.
                maxLength: 2048
                type: string
                x-kubernetes-validations:
                - message: url must start with http:// or https://
                  rule: self.startsWith('http://') || self.startsWith('https://')
            required:
            - protocol
            type: object
            x-kubernetes-validations:
            - message: url is required, except with protocol Local, which has none
              rule: (self.protocol == 'Local') != has(self.url)
            - message: delegate needs protocol Anthropic or OpenAI
              rule: '!has(self.delegate) || self.protocol in [''Anthropic'', ''OpenAI'']'
            - message: a Local server is never called, so it takes no timeout or headers
              rule: self.protocol != 'Local' || !(has(self.timeout) || has(self.headers))
            - message: maxMessageBytes needs protocol MCP
              rule: '!has(self.maxMessageBytes) || self.protocol == ''MCP'''
            - message: allowedFields needs protocol Anthropic or OpenAI
              rule: '!has(self.allowedFields) || self.protocol in [''Anthropic'',
                ''OpenAI'']'
            - message: parameters needs protocol HTTP
              rule: '!has(self.parameters) || self.protocol == ''HTTP'''
          status:
            default:
              observedGeneration: -1
            description: ToolServerStatus is the state that the manager and the sidecars
              have observed.
            properties:
              changedTools:
                description: changedTools lists the pinned tools whose definition
                  on the server does not match their digest.
                items:
                  maxLength: 256
                  type: string
                maxItems: 2048
                type: array
                x-kubernetes-list-type: set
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
              tools:
                description: tools is the number of tools in the catalog.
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
