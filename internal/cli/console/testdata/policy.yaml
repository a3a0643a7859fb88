apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: mail}
spec:
  protocol: HTTP
  url: UPSTREAM_URL
  tools:
  - name: read_inbox
    action: read
    sessionLabels: [untrusted]
    http: {method: POST, path: /inbox}
  - name: send_email
    description: |
      Sends an email from the user's own address.
      A sent email cannot be recalled.
    action: write
    http: {method: POST, path: /send}
    inputSchema: {type: object, additionalProperties: true}
  - name: save_draft
    action: write
    http: {method: POST, path: /drafts}
    inputSchema: {type: object, additionalProperties: true}
  - name: delete_email
    action: delete
    http: {method: POST, path: /delete}
    inputSchema: {type: object, properties: {id: {type: string}, folder: {type: string}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: mailbox}
spec:
  server: mail
  credential: {none: {}}
  rules:
  - {tools: [read_inbox], actions: [read]}
  - {tools: [send_email], actions: [write]}
  - {tools: [save_draft, delete_email], actions: [write, delete], confirm: None}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: secretary}
spec:
  serviceAccounts: [assistant]
  user: {trustHeader: true}
  permissions: [mailbox]
  limits:
  - {calls: 20, window: 1h, per: User, tools: [delete_email]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: mail-safety}
spec:
  rules:
  - when: "action == 'write' && 'untrusted' in session.labels"
    effect: Confirm
    message: This session has read mail from outside the company.
  - when: "action == 'delete' && args.?folder.orValue('') == 'legal'"
    effect: Deny
    message: Legal mail is retained.
