"""From messages and tables to column batches, under one set of rules."""
