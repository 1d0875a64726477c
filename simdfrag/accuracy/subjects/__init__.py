"""A call that is being checked: its real results, its float64 ones, and experiments on it."""
