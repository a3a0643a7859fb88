apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm, namespace: sales}
spec:
  protocol: Local
  tools:
  - name: list_leads
    action: read
    inputSchema: {type: object, properties: {site_id: {type: string}}}
  - name: send_email
    action: write
    inputSchema:
      type: object
      required: [to, body]
      properties: {to: {type: string}, body: {type: string}}
  - name: delete_lead
    action: delete
    inputSchema:
      type: object
      required: [lead_id]
      properties: {site_id: {type: string}, lead_id: {type: string}, note: {type: string}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: own-leads, namespace: sales}
spec:
  server: crm
  rules:
  - tools: [list_leads]
    actions: [read]
    arguments:
      site_id: {bind: user.site_id}
  - tools: [send_email]
    actions: [write]
    confirm: User
    arguments:
      to: {emails: ["*@example.com"]}
    message: Only addresses at example.com may be emailed.
  - tools: [delete_lead]
    actions: [delete]
    confirm: Approver
    arguments:
      site_id: {bind: user.site_id}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: openai, namespace: sales}
spec:
  protocol: OpenAI
  url: https://api.openai.com
  # The model is offered only the tools that crm grants. Their calls reach the framework, which checks them there.
  delegate: [{server: crm}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: models, namespace: sales}
spec:
  server: openai
  credential: {secret: {name: openai, key: key}}
  frameworkTools: [extract-*, json, transfer_to_*]
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: assistant, namespace: sales}
spec:
  serviceAccounts: [assistant]
  user: {trustHeader: true}
  permissions: [own-leads, models]
