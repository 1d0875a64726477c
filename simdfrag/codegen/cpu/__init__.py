"""IR as C for a CPU."""
