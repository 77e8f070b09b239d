# Prometheus alert rules, for gateways that are scraped as the job "scopewire".
# docs/operations.md says what to do about each.
groups:
  - name: scopewire
    rules:
      - alert: ScopewireDown
        expr: up{job="scopewire"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A gateway does not answer, or is still waiting for NATS."}
      - alert: ScopewireNotReady
        expr: scopewire_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A gateway has lost NATS or control state, and refuses logins."}
      - alert: ScopewireStorageFailing
        expr: scopewire_storage_failures > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A NATS node or a stream takes no writes."}
      - alert: ScopewireStorageNearBudget
        expr: sum by (instance) (scopewire_storage_bytes{kind!~"control|audit|claims"})
          / sum by (instance) (scopewire_storage_budget_bytes > 0) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Tenants' data has passed 80% of the storage budget."}
      - alert: ScopewireRootsRefusedStorage
        expr: scopewire_storage_refused_roots > 0
        labels: {severity: critical}
        annotations: {summary: "The biggest tenants' writes are being refused."}
      - alert: ScopewireRevocationsIncomplete
        expr: increase(scopewire_account_pushes_total{result="partial"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A NATS node has not acknowledged an account update."}
      - alert: ScopewireGaps
        expr: increase(scopewire_gaps_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Subscribers were told that they may have missed messages."}
      - alert: ScopewireSlowConsumers
        expr: increase(scopewire_connections_closed_total{reason="slow_consumer"}[10m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Clients are being closed for reading too slowly."}
      - alert: ScopewireWebhooksLost
        expr: increase(scopewire_webhooks_total{outcome=~"failed|dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Webhook calls have been given up."}
      - alert: ScopewireWebhookBacklog
        expr: scopewire_webhooks_queued > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Webhook calls are piling up."}
      - alert: ScopewireAPIFailing
        expr: sum by (instance) (increase(scopewire_api_calls_total{result="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Calls of the HTTP API are answered with a 5xx status."}
      - alert: ScopewireQueueStuck
        expr: scopewire_turns_waiting > 100
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Work has been waiting for its turn for ten minutes."}
      - alert: ScopewireDescriptorsLow
        expr: process_open_fds{job="scopewire"} / process_max_fds > 0.6
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A gateway has used 60% of its file descriptors. From about 70%, its biggest roots get no more connections."}
