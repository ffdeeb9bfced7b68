"""From column batches to the feature rows that the network reads."""
