"""Rewrites from IR to IR. None of them changes a bit of any result."""
