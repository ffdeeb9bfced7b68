"""The Kafka consumer, and the commands that work beside it."""
