"""Arrays as files and as text."""
