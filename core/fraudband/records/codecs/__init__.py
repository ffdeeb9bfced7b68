"""From messages to cells."""
