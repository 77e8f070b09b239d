# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="scopewire",instance="a"}', values: 0x30}
    alert_rule_test:
      - {alertname: ScopewireDown, eval_time: 0m}
      - alertname: ScopewireDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, job: scopewire, severity: critical}
            exp_annotations: {summary: "A gateway does not answer, or is still waiting for NATS."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_ready{instance="a"}', values: 0x30}
    alert_rule_test:
      - {alertname: ScopewireNotReady, eval_time: 0m}
      - alertname: ScopewireNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "A gateway has lost NATS or control state, and refuses logins."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_storage_failures{instance="a"}', values: 1x30}
    alert_rule_test:
      - {alertname: ScopewireStorageFailing, eval_time: 0m}
      - alertname: ScopewireStorageFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "A NATS node or a stream takes no writes."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_storage_bytes{instance="a",kind="history"}', values: 81x30}
      - {series: 'scopewire_storage_bytes{instance="b",kind="history"}', values: 70x30}
      - {series: 'scopewire_storage_bytes{instance="b",kind="control"}', values: 20x30}
      - {series: 'scopewire_storage_budget_bytes{instance="a"}', values: 100x30}
      - {series: 'scopewire_storage_budget_bytes{instance="b"}', values: 100x30}
    alert_rule_test:
      - {alertname: ScopewireStorageNearBudget, eval_time: 0m}
      - alertname: ScopewireStorageNearBudget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Tenants' data has passed 80% of the storage budget."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_storage_refused_roots{instance="a"}', values: 2x30}
    alert_rule_test:
      - alertname: ScopewireRootsRefusedStorage
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "The biggest tenants' writes are being refused."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_account_pushes_total{instance="a",result="partial"}', values: 0x15 1x15}
    alert_rule_test:
      - {alertname: ScopewireRevocationsIncomplete, eval_time: 10m}
      - alertname: ScopewireRevocationsIncomplete
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, result: partial, severity: warning}
            exp_annotations: {summary: "A NATS node has not acknowledged an account update."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_gaps_total{instance="a"}', values: 0x15 1x15}
    alert_rule_test:
      - {alertname: ScopewireGaps, eval_time: 10m}
      - alertname: ScopewireGaps
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Subscribers were told that they may have missed messages."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_connections_closed_total{instance="a",reason="slow_consumer"}', values: 0x15 20x15}
    alert_rule_test:
      - {alertname: ScopewireSlowConsumers, eval_time: 10m}
      - alertname: ScopewireSlowConsumers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, reason: slow_consumer, severity: warning}
            exp_annotations: {summary: "Clients are being closed for reading too slowly."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_webhooks_total{instance="a",outcome="failed"}', values: 0x15 1x15}
    alert_rule_test:
      - {alertname: ScopewireWebhooksLost, eval_time: 10m}
      - alertname: ScopewireWebhooksLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, outcome: failed, severity: warning}
            exp_annotations: {summary: "Webhook calls have been given up."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_webhooks_queued{instance="a"}', values: 2000x30}
    alert_rule_test:
      - {alertname: ScopewireWebhookBacklog, eval_time: 0m}
      - alertname: ScopewireWebhookBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Webhook calls are piling up."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_api_calls_total{instance="a",operation="mint",result="failed"}', values: 0x15 1x15}
    alert_rule_test:
      - {alertname: ScopewireAPIFailing, eval_time: 10m}
      - alertname: ScopewireAPIFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Calls of the HTTP API are answered with a 5xx status."}
  - interval: 1m
    input_series:
      - {series: 'scopewire_turns_waiting{instance="a",queue="store"}', values: 500x30}
    alert_rule_test:
      - {alertname: ScopewireQueueStuck, eval_time: 0m}
      - alertname: ScopewireQueueStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, queue: store, severity: warning}
            exp_annotations: {summary: "Work has been waiting for its turn for ten minutes."}
  - interval: 1m
    input_series:
      - {series: 'process_open_fds{job="scopewire",instance="a"}', values: 65x30}
      - {series: 'process_max_fds{job="scopewire",instance="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: ScopewireDescriptorsLow, eval_time: 0m}
      - alertname: ScopewireDescriptorsLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, job: scopewire, severity: warning}
            exp_annotations: {summary: "A gateway has used 60% of its file descriptors. From about 70%, its biggest roots get no more connections."}
