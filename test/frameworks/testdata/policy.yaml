apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: openai, namespace: sales}
spec:
  protocol: OpenAI
  url: https://api.openai.com
  delegate: [{server: math}]
  tools:
  - {name: list_leads, action: read}
  - {name: send_email, inputSchema: {properties: {to: {type: string}, body: {type: string}}}}
  - {name: delete_lead, action: delete, inputSchema: {properties: {lead_id: {type: string}, note: {type: string}}}}
  - {name: apply_patch, inputSchema: {properties: {operation: {type: object}}}}
  - {name: shell, inputSchema: {properties: {action: {type: object}}}}
  - name: search
    action: read
    inputSchema: {properties: {query: {type: string}, limit: {type: integer}, offset: {type: integer}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: openai, namespace: sales}
spec:
  server: openai
  credential: {secret: {name: openai, key: key}}
  frameworkTools: [extract-*, json, transfer_to_*]
  rules:
  - {tools: [send_email], actions: [write], confirm: User}
  - {tools: [delete_lead], actions: [delete]}
  - {tools: [apply_patch, shell], actions: [write], confirm: None}
  - {tools: [search], actions: [read], arguments: {limit: {default: "20"}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: claude, namespace: sales}
spec:
  protocol: Anthropic
  url: https://api.anthropic.com
  tools:
  - {name: list_leads, action: read}
  - {name: send_email}
  - {name: delete_lead, action: delete}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: claude, namespace: sales}
spec:
  server: claude
  credential: {secret: {name: openai, key: key}}
  frameworkTools: [extract-*, json, transfer_to_*]
  rules:
  - {tools: [list_leads], actions: [read]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: math, namespace: sales}
spec:
  protocol: MCP
  url: http://127.0.0.1:1/mcp
  tools:
  - name: get-sum
    action: read
    inputSchema:
      type: object
      required: [a]
      properties: {a: {type: integer}, b: {type: integer}, c: {type: integer}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: math, namespace: sales}
spec:
  server: math
  credential: {none: {}}
  rules:
  - {tools: [get-sum], actions: [read], arguments: {b: {default: "10"}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: assistant, namespace: sales}
spec:
  serviceAccounts: [assistant]
  user: {trustHeader: true}
  permissions: [openai, claude, math]
