"""Targets, compilers, the cache, threads, and calls into native code."""
