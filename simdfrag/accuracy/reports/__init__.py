"""What a check found, as records, text, JSON and HTML."""
