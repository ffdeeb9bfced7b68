"""From Kafka records to batches, and from decisions to Kafka records."""
