openapi: 3.1.0
info:
  title: Toolremit sidecar API
  version: v1
  description: Checks for tools that run in the agent's process, and users' confirmations.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
- url: http://127.0.0.1:7364
paths:
  /v1/tools:
    parameters: &caller
    - $ref: "#/components/parameters/UserToken"
    - $ref: "#/components/parameters/User"
    - $ref: "#/components/parameters/Session"
    get:
      operationId: listTools
      summary: The caller's tools, with bound arguments hidden, ready to hand to a model.
      parameters:
      - {name: server, in: query, required: true, schema: {type: string}}
      - name: format
        in: query
        schema: {type: string, enum: [mcp, anthropic, openai-chat, openai-responses], default: mcp}
      responses:
        "200":
          description: The definitions, in the catalog's order.
          content:
            application/json:
              schema:
                type: object
                required: [tools]
                properties:
                  tools: {type: array, items: {type: object}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/check:
    parameters: *caller
    post:
      operationId: checkCall
      summary: Decide, count and record a call to a tool of a Local server.
      parameters:
      - $ref: "#/components/parameters/Wait"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [server, tool]
              additionalProperties: false
              properties:
                server: {type: string}
                tool: {type: string}
                arguments: {type: [object, "null"]}
                dryRun:
                  type: boolean
                  description: Only evaluate the policy, for a server of any protocol. Nothing is held, counted or spent.
      responses:
        "200":
          description: The verdict. Run the tool only if allowed is true and this is no dry run.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/calls/{id}/result:
    parameters: *caller
    post:
      operationId: reportResult
      summary: Complete an allowed call's record, once.
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Result"}
      responses:
        "200":
          description: What to show the model. It is redacted, or replaced by a notice if it is withheld.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/confirmations:
    parameters: *caller
    get:
      operationId: listConfirmations
      summary: The calls that wait for this user, in the session named, or in all if none is.
      responses:
        "200":
          description: The held calls.
          content:
            application/json:
              schema:
                type: object
                required: [confirmations]
                properties:
                  confirmations: {type: array, items: {$ref: "#/components/schemas/Hold"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: requestConfirmation
      summary: Create or find the hold of a call that is yet to be made, on a server of any protocol.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [server, tool]
              additionalProperties: false
              properties:
                server: {type: string}
                tool: {type: string}
                arguments: {type: [object, "null"]}
      responses:
        "200":
          description: The verdict of a dry run, with the hold's id if the call needs confirmation.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/confirmations/{id}/run:
    parameters: *caller
    post:
      operationId: runConfirmedCall
      summary: Decide an approved call again, and run it once from its stored arguments.
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - $ref: "#/components/parameters/Wait"
      responses:
        "200":
          description: A Verdict for a tool in the agent's process, a JSON-RPC response for MCP, or an HTTP server's response.
          content:
            "*/*": {}
        default:
          description: A Problem, or an HTTP server's response.
          content:
            "*/*": {}
  /v1/confirmations/{id}:
    parameters: *caller
    get:
      operationId: getConfirmation
      summary: A hold of this user, of either kind and in any state.
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The hold.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Hold"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: answerConfirmation
      summary: Pass on the user's answer. An approved call runs once.
      parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Answer"}
      responses:
        "200":
          description: The answer is stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        default: {$ref: "#/components/responses/Problem"}
components:
  parameters:
    UserToken: {name: Remit-User-Token, in: header, description: The end user's JWT., schema: {type: string}}
    User:
      name: Remit-User
      in: header
      description: The end user's claims as JSON, which may be percent-encoded. Only roles with trustHeader accept it.
      schema: {type: string}
    Session: {name: Remit-Session, in: header, description: "The conversation; without it, the pod.", schema: {type: string, maxLength: 256}}
    Wait:
      name: Remit-Wait
      in: header
      description: The seconds for which a held call waits for its answer.
      schema: {type: number, minimum: 0}
  schemas:
    Verdict:
      type: object
      required: [allowed]
      properties:
        allowed: {type: boolean}
        call: {type: string, description: "The id of the call's audit record. A dry run has none."}
        arguments: {type: object, description: "What to run, with bound and default values filled in."}
        reason: {$ref: "#/components/schemas/Reason"}
        message: {type: string, description: "The denial, written for the model."}
        confirmation: {type: string, description: The id of the call's hold.}
        confirm: {$ref: "#/components/schemas/Confirm"}
        why: {$ref: "#/components/schemas/Why"}
        credential: {type: string, description: "The permission's Secret, if its send-to lists caller."}
    Hold:
      type: object
      required: [id, state, confirm, why, session, server, tool, action, arguments, expires]
      properties:
        id: {type: string}
        state: {type: string, enum: [Pending, Approved, Denied, Spent]}
        confirm: {$ref: "#/components/schemas/Confirm"}
        why: {$ref: "#/components/schemas/Why"}
        description: {type: string, description: The tool's description.}
        reason: {type: string, description: The reason that came with the answer.}
        session: {type: string}
        server: {type: string}
        tool: {type: string}
        kind: {type: string, description: "Absent for a tool. Otherwise resource, prompt or feature."}
        action: {type: string, enum: [read, write, delete]}
        arguments: {type: object}
        expires: {type: string, format: date-time}
    Confirm: {type: string, enum: [None, User, Approver], description: Who must confirm the call.}
    Why:
      type: object
      description: Why the call needs confirmation.
      properties:
        rule: {type: string}
        labels: {type: array, items: {type: string}}
        guardrail: {type: string}
        message: {type: string}
    Reason:
      type: string
      enum: [Unauthenticated, ToolNotAllowed, ActionNotAllowed, InvalidArguments, ResourceNotAllowed, GuardrailDenied,
        ToolChanged, RateLimited, ConfirmationRequired, ConfirmationDenied, Unavailable]
    Result:
      type: object
      additionalProperties: false
      properties:
        result: {description: Any JSON value.}
        isError: {type: boolean}
    Answer:
      type: object
      required: [approve]
      additionalProperties: false
      properties:
        approve: {type: boolean}
        reason: {type: string, maxLength: 1000, description: What the model reads after a denial.}
  responses:
    Problem:
      description: The request itself cannot be served.
      content:
        application/problem+json:
          schema:
            type: object
            required: [title, status, detail, reason]
            properties:
              title: {type: string}
              status: {type: integer}
              detail: {type: string}
              reason: {$ref: "#/components/schemas/Reason"}
              call: {type: string}
              confirmation: {type: string}
              confirm: {$ref: "#/components/schemas/Confirm"}
