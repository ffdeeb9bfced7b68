"""Drafting a configuration from an export."""
