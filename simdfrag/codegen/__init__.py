"""IR to source text. Nothing here reads or writes a file."""
