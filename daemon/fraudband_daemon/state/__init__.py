"""What is kept in Kafka so that any worker can take over a partition."""
