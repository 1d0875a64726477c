"""Scripts for developing simdfrag."""
