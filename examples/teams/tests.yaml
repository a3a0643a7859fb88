# check.sh runs these on platform/ and teams/.
agent: blue/assistant
server: wiki
cases:
- {name: a team reads the handbook, tool: read_page, arguments: {path: handbook/leave.md}, expect: allow}
- {name: a team reads its own pages, tool: read_page, arguments: {path: teams/blue/plan.md}, expect: allow}
- name: a team does not read another's pages
  tool: read_page
  arguments: {path: teams/green/plan.md}
  expect: {verdict: deny, reason: ResourceNotAllowed}
- name: nor by way of its own directory
  tool: read_page
  arguments: {path: teams/blue/../green/plan.md}
  expect: {verdict: deny, reason: ResourceNotAllowed}
- name: a team edits its own pages once an approver agrees
  steps:
  - {tool: edit_page, arguments: {path: teams/blue/plan.md, text: Done.}, expect: hold}
  - confirm: approve
  - {tool: edit_page, arguments: {path: teams/blue/plan.md, text: Done.}, expect: allow}
- name: nobody edits the handbook
  tool: edit_page
  arguments: {path: handbook/leave.md, text: Take a year off.}
  expect: {verdict: deny, reason: ResourceNotAllowed}
- name: a team whose role omits edit-wiki edits nothing
  agent: green/assistant
  tool: edit_page
  arguments: {path: teams/green/plan.md, text: Done.}
  expect: {verdict: deny, reason: ToolNotAllowed}
