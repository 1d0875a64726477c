"""Compilers, the cache of their output, the extension, threads, Ctrl-C and the float mode."""
