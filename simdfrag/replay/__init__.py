"""Repeated calls, made in C from a record of their launches. See docs/reference/calls.md."""
