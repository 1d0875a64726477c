"""`@kernel`, `@program` and `@op`: from a Python function to calls of a backend."""
