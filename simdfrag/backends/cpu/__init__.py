"""Machine code on the host's own cores."""
