"""The `simdfrag` command."""
