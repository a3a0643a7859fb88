groups:
- name: toolremit
  rules:
  - alert: ToolremitManagerDown
    expr: absent(time() - toolremit_feed_confirmed_timestamp_seconds < 120)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No manager is in touch with the API server. Agent pods cannot start, and running ones will soon refuse every call.
  - alert: ToolremitLedgerDown
    expr: absent(toolremit_ledger_database_up == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No ledger can reach its database. Agents' calls are denied.
  - alert: ToolremitPolicyStale
    expr: sum by (namespace) (toolremit_policy_stale) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Sidecars in {{ $labels.namespace }} have no current policy, and refuse every call.
  - alert: ToolremitAuditFailing
    expr: sum by (namespace) (increase(toolremit_audit_failures_total[5m])) > 0
    labels: {severity: critical}
    annotations:
      summary: Sidecars in {{ $labels.namespace }} cannot keep audit records, and refuse those calls.
  - alert: ToolremitSpoolBacklog
    expr: max by (namespace) (toolremit_spool_backlog_bytes) > 1048576
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Audit records in {{ $labels.namespace }} are not reaching the ledger.
  - alert: ToolremitSidecarVanished
    expr: max by (agent_namespace) (toolremit_ledger_vanished_sidecars) > (max by (agent_namespace) (toolremit_ledger_vanished_sidecars offset 1h) or 0 * max by (agent_namespace) (toolremit_ledger_vanished_sidecars))
    labels: {severity: warning}
    annotations:
      summary: A sidecar in {{ $labels.agent_namespace }} went silent, and may have had records of reads unsent.
  - alert: ToolremitQuotaNearlyFull
    expr: max by (agent_namespace) (toolremit_ledger_used_bytes) > 0.8 * scalar(max(toolremit_ledger_quota_bytes))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The audit records of {{ $labels.agent_namespace }} take over 80% of the quota.
  - alert: ToolremitLedgerFilling
    expr: max(toolremit_ledger_size_bytes) > 0.5 * max(toolremit_ledger_capacity_bytes)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The ledger is over half full. Past 60%, the calls of the namespaces with the most records are refused.
  - alert: ToolremitDeliveryFailing
    expr: sum by (to) (increase(toolremit_ledger_delivery_failures_total[10m])) > 0
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: The ledger cannot deliver to {{ $labels.to }}.
  - alert: ToolremitExportRejectedRecords
    expr: sum by (export) (increase(toolremit_ledger_export_rejected_records_total[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.export }} receiver discarded audit records, or took them only without arguments and results. The ledger's log names them.
  - alert: ToolremitApprovalsStalled
    expr: sum(increase(toolremit_ledger_approval_poll_failures_total[2m])) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The ledger cannot list held calls, so new ones get no ToolApproval.
  - alert: ToolremitCertificateExpiring
    expr: min(toolremit_certificate_expiry_timestamp_seconds) - time() < 5 * 86400
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The manager's certificate expires within five days and has not been renewed.
  - alert: ToolremitManyRefusals
    expr: sum by (namespace, server) (rate(toolremit_calls_total{decision="deny"}[10m])) > 0.5 * sum by (namespace, server) (rate(toolremit_calls_total[10m])) > 0.05
    for: 15m
    labels: {severity: info}
    annotations:
      summary: Most calls {{ with $labels.server }}to {{ . }} {{ end }}in {{ $labels.namespace }} are denied. An agent may be looping, misled, or short of a permission.
