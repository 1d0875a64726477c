"""A function as a header that needs nothing of simdfrag."""
