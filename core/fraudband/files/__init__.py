"""Reading transaction files and writing results."""
