groups:
  - name: streamrec
    rules:
      - alert: StreamrecNotConsuming
        expr: (sum(streamrec_partitions) or vector(0)) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker owns a partition, so no list is published. Run `streamrec status`.
      - alert: StreamrecLagging
        expr: sum by (job) (streamrec_lag_records) > 50000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events are waiting. Add workers, up to the number of partitions.
      - alert: StreamrecFailing
        expr: sum by (job, part) (rate(streamrec_failures_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Kafka, the database or the schema registry keeps failing. /readyz has the cause.
      - alert: StreamrecDeadLetters
        expr: >-
          sum by (job) (rate(streamrec_dead_letters_total[10m]))
          > 0.01 * sum by (job) (rate(streamrec_events_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the records are invalid. Run `streamrec dead-letters list`.
      - alert: StreamrecMostlySkipped
        expr: >-
          sum by (job) (rate(streamrec_skipped_records_total[10m]))
          > sum by (job) (rate(streamrec_events_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The mapping skips most records. `streamrec status` names their events.
      - alert: StreamrecModelStale
        expr: time() - max by (job) (streamrec_model_data_timestamp_seconds > 0) > 2 * 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The model knows nothing of the last two days. `streamrec status` shows the trainer's last run.
      - alert: StreamrecHitRateFalling
        expr: >-
          sum by (job, arm) (increase(streamrec_list_hits_total[1h]))
          / (sum by (job, arm) (increase(streamrec_judged_lists_total[1h])) > 1000)
          < 0.75 * sum by (job, arm) (increase(streamrec_list_hits_total[1d] offset 1h))
          / sum by (job, arm) (increase(streamrec_judged_lists_total[1d] offset 1h))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The live hit rate is a quarter below that of the day before. See `streamrec model show`.
      - alert: StreamrecSwapRefused
        expr: sum by (job) (increase(streamrec_model_refusals_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A process could not load a model. `streamrec model history` has the cause.
