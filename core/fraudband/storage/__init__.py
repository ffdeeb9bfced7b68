"""What outlives a process: the registry, the archive, and their formats."""
