"""The `fraudband` command. Heavy imports stay inside commands, so that help is instant."""
