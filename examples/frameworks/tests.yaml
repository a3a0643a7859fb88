policy: [policy.yaml]
agent: sales/assistant
user: {sub: user-1, site_id: site-1}
cases:
- {name: any model, server: openai, model: gpt-5, expect: allow}
- {name: structured output, server: openai, tool: extract-1, arguments: {total: 3}, expect: allow}
- {name: the site is filled in, server: crm, tool: list_leads, expect: {verdict: allow, arguments: {site_id: site-1}}}
- name: the user confirms an email
  server: crm
  tool: send_email
  arguments: {to: first@example.com, body: Hello}
  expect: {verdict: hold, confirm: User}
- name: an outside address
  server: crm
  tool: send_email
  arguments: {to: someone@example.org, body: Hello}
  expect: {verdict: deny, reason: ResourceNotAllowed}
- name: an approver confirms a deletion
  server: crm
  tool: delete_lead
  arguments: {lead_id: lead-1}
  expect: {verdict: hold, confirm: Approver}
