# For promtool. In each case all is well for an hour, and then the alert's cause sets in.
rule_files: [../../../charts/toolremit/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'toolremit_feed_confirmed_timestamp_seconds', values: 0+60x60 3600x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitManagerDown", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitManagerDown", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_database_up', values: 1x60 0x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitLedgerDown", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitLedgerDown", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_policy_stale{namespace="sales"}', values: 0x60 1x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitPolicyStale", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitPolicyStale", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_audit_failures_total{namespace="sales"}', values: 0x60 1+1x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitAuditFailing", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitAuditFailing", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_spool_backlog_bytes{namespace="sales"}', values: 900x60 2000000x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitSpoolBacklog", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitSpoolBacklog", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_vanished_sidecars{agent_namespace="sales"}', values: 0x70 1x50}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitSidecarVanished", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitSidecarVanished", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_used_bytes{agent_namespace="sales"}', values: 70x60 90x60}
  - {series: 'toolremit_ledger_quota_bytes', values: 100x120}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitQuotaNearlyFull", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitQuotaNearlyFull", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_delivery_failures_total{to="otlp"}', values: 0x45 1x15 2+1x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitDeliveryFailing", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitDeliveryFailing", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_certificate_expiry_timestamp_seconds', values: 435600x120}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitCertificateExpiring", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitCertificateExpiring", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_calls_total{namespace="sales", server="crm", decision="deny"}', values: 0+5x60 400+100x60}
  - {series: 'toolremit_calls_total{namespace="sales", server="crm", decision="allow"}', values: 0+50x120}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitManyRefusals", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitManyRefusals", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_size_bytes', values: 45x60 55x60}
  - {series: 'toolremit_ledger_capacity_bytes', values: 100x120}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitLedgerFilling", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitLedgerFilling", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_export_rejected_records_total{export="otlp"}', values: 0x60 1x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitExportRejectedRecords", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitExportRejectedRecords", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
- interval: 1m
  input_series:
  - {series: 'toolremit_ledger_approval_poll_failures_total', values: 0x45 1x15 2+1x60}
  promql_expr_test:
  - {expr: 'count(ALERTS{alertname="ToolremitApprovalsStalled", alertstate="firing"})', eval_time: 59m}
  - {expr: 'count(ALERTS{alertname="ToolremitApprovalsStalled", alertstate="firing"})', eval_time: 100m, exp_samples: [{value: 1}]}
