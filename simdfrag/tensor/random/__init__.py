"""The ops that take a seed."""
