# Each alert has an entry under its name in docs/monitoring.md.
groups:
  - name: fraudband
    rules:
      - alert: FraudbandOutOfBand
        expr: >-
          fraudband_rejection_ratio > ignoring (bound) fraudband_band_ratio{bound="beta"}
          or fraudband_rejection_ratio < ignoring (bound) fraudband_band_ratio{bound="alpha"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The rejection rate is outside the band.
      - alert: FraudbandSustainedOverflow
        expr: >-
          sum by (job) (rate(fraudband_transactions_total{outcome="overflow"}[1h]))
          > 0.5 * sum by (job) (rate(fraudband_transactions_total{outcome=~"flagged|topped_up|forced"}[1h]))
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The budget is holding back many suspicious transactions.
      - alert: FraudbandThresholdDrift
        expr: abs(fraudband_threshold_drift_logits) > 4
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The threshold is far from where the model's reference puts it.
      - alert: FraudbandFallingRecall
        expr: >-
          max by (job) (fraudband_recall_ratio{period="matured"})
          < 0.85 * max by (job) (max_over_time(fraudband_recall_ratio{period="matured"}[14d]))
          and sum by (job) (fraudband_frauds{period="matured"}) >= 100
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Recall has fallen by over 15% in two weeks.
      - alert: FraudbandLabelsSilent
        expr: time() - max by (job) (fraudband_last_label_timestamp_seconds) > 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No label has been published for three days.
      - alert: FraudbandLagging
        expr: >-
          sum by (job) (fraudband_consumer_lag_records)
          > 1000 + 60 * sum by (job) (rate(fraudband_transactions_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over a minute's work is waiting.
      - alert: FraudbandDeadLetters
        expr: sum by (job, reason) (increase(fraudband_dead_letters_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages could not be scored.
      - alert: FraudbandBrokerLost
        expr: fraudband_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker cannot reach Kafka.
      - alert: FraudbandTopicBlocked
        expr: max by (job, topic) (fraudband_blocked_partitions) > 0
        labels: {severity: critical}
        annotations:
          summary: An open Kafka transaction keeps a topic from being read.
      - alert: FraudbandStrayTransactions
        expr: >-
          sum by (job) (rate(fraudband_stray_transactions_total[10m]))
          > 0.005 * sum by (job) (rate(fraudband_transactions_total[10m]))
        labels: {severity: warning}
        annotations:
          summary: Transactions come on other partitions than their cards, and are scored without history.
      - alert: FraudbandNotScoring
        expr: fraudband_ready == 0 or up{job="fraudband"} == 0 or absent(up{job="fraudband"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker is down or unready.
      - alert: FraudbandStaleModel
        expr: time() - max by (job) (fraudband_model_trained_timestamp_seconds) > 65 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The live model is over two months old.
      - alert: FraudbandModelRefused
        expr: fraudband_model_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The registry names a model that the worker cannot use.
      - alert: FraudbandRetrainNeedsAttention
        expr: >-
          max by (job, outcome) (fraudband_retrain_timestamp_seconds{outcome=~"failed|too_little_data|awaiting_approval"})
          > on (job) group_left max by (job) (fraudband_model_promoted_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last retraining failed, lacked data or waits for approval.
