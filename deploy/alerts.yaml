# Prometheus rules. They take all servers that are scraped to share one log.
groups:
  - name: annals
    rules:
      - alert: AnnalsCannotAppend
        expr: annals_writable == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot write to Postgres. /v1/health says why"
      - alert: AnnalsNoLeader
        expr: (max(annals_leader) or vector(0)) == 0
        for: 1m
        annotations:
          summary: "No server leads, so nothing is recorded, projected, delivered or backed up"
      - alert: AnnalsSourceDown
        expr: max by (source) (annals_source_up) == 0
        for: 1m
        annotations:
          summary: "{{ $labels.source }} is not being read. annals status says why"
      - alert: AnnalsGap
        expr: increase(annals_source_gaps_total[1h]) > 0
        annotations:
          summary: "Events of {{ $labels.source }} may be missing. The view gaps says when"
      - alert: AnnalsLogReplaced
        expr: increase(annals_log_replacements_total[1h]) > 0
        annotations:
          summary: "The log lost its end, by a restore or by the promotion of a standby that lagged"
      - alert: AnnalsRefusesRequests
        expr: sum(rate(annals_http_requests_total{status=~"429|5.."}[5m])) > 1
        for: 5m
        annotations:
          summary: "Requests get back-pressure or errors"
      - alert: AnnalsWriterNearItsLimit
        expr: sum(rate(annals_writer_busy_seconds_total[5m])) > 0.8
        for: 30m
        annotations:
          summary: "Appends leave the typed views little time, and will soon wait longer"
      - alert: AnnalsViewsBehind
        expr: annals_head_position - annals_projected_position > 10000 and annals_leader == 1
        for: 30m
        annotations:
          summary: "SQL and time travel are out of date"
      - alert: AnnalsRunFailed
        expr: increase(annals_runs_failed_total[1h]) > 0
        annotations:
          summary: "An ActionSet failed. annals get ActionSet says which"
      - alert: AnnalsNoBackup
        expr: sum(increase(annals_runs_completed_total[26h])) == 0
        for: 26h
        annotations:
          summary: "No ActionSet has completed in over a day"
      - alert: AnnalsRetentionFails
        expr: increase(annals_retention_failures_total[1h]) > 0
        for: 1h
        annotations:
          summary: "Nothing is pruned, so the database grows"
      - alert: AnnalsDeliveryBehind
        expr: annals_sink_lag_seconds > 600 or annals_consumer_lag_seconds > 3600
        for: 5m
        annotations:
          summary: "A Sink or a consumer is not keeping up"
      - alert: AnnalsDeliveryRejected
        expr: delta(annals_sink_rejections[15m]) > 0
        annotations:
          summary: "The receiver of {{ $labels.sink }} has refused events for good"
      - alert: AnnalsChoreFails
        expr: annals_chore_failing > 0
        for: 10m
        annotations:
          summary: "Background work keeps failing. annals status says why"
      - alert: AnnalsEventsSetAside
        expr: increase(annals_projection_set_aside_total[1h]) > 0
        annotations:
          summary: "A view lacks some events. annals view list says which"
