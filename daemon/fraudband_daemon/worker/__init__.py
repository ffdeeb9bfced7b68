"""The scoring loop, and what runs beside it."""
