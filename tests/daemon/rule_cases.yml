# Ten hours of input series per rule, in promtool's notation: one set that fires it, and one that does not.
FraudbandOutOfBand:
  fraudband_rejection_ratio: {firing: 0.0009+0x600, quiet: 0.004+0x600}
  fraudband_band_ratio{bound="alpha"}: 0.001+0x600
  fraudband_band_ratio{bound="beta"}: 0.004+0x600
FraudbandSustainedOverflow:
  fraudband_transactions_total{outcome="overflow"}: {firing: 0+8x600, quiet: 0+1x600}
  fraudband_transactions_total{outcome="flagged"}: 0+10x600
FraudbandThresholdDrift:
  fraudband_threshold_drift_logits: {firing: -5+0x600, quiet: 0+0x500 5+0x100}
FraudbandFallingRecall:
  fraudband_recall_ratio{period="matured"}: {firing: 0.8+0x300 0.6+0x300, quiet: 0.8+0x300 0.75+0x300}
  fraudband_frauds{period="matured",fate="caught"}: 200+0x600
FraudbandLabelsSilent:
  fraudband_last_label_timestamp_seconds: {firing: -300000+0x600, quiet: 0+60x600}
FraudbandLagging:
  fraudband_consumer_lag_records: {firing: 0+100x600, quiet: 2000+0x600}
  fraudband_transactions_total{outcome="passed"}: 0+6000x600
FraudbandDeadLetters:
  fraudband_dead_letters_total{reason="tombstone"}: {firing: 0+0x590 1+0x10, quiet: 0 5+0x600}
FraudbandBrokerLost:
  fraudband_broker_up: {firing: 1+0x590 0+0x10, quiet: 1+0x599 0}
FraudbandTopicBlocked:
  fraudband_blocked_partitions{topic="fraudband.alerts"}: {firing: 0+0x598 1 1, quiet: 1+0x590 0+0x10}
FraudbandStrayTransactions:
  fraudband_stray_transactions_total: {firing: 0+30x600, quiet: 0+1x600}
  fraudband_transactions_total{outcome="passed"}: 0+1000x600
FraudbandNotScoring:
  fraudband_ready: {firing: 1+0x590 0+0x10, quiet: 1+0x598 0 0}
  up{job="fraudband"}: 1+0x600
FraudbandStaleModel:
  fraudband_model_trained_timestamp_seconds: {firing: -6000000+0x600, quiet: -3000000+0x600}
FraudbandModelRefused:
  fraudband_model_refused: {firing: 1+0x600, quiet: 0+0x600}
FraudbandRetrainNeedsAttention:
  fraudband_retrain_timestamp_seconds{outcome="awaiting_approval"}: 500+0x600
  fraudband_model_promoted_timestamp_seconds: {firing: 100+0x600, quiet: 900+0x600}
