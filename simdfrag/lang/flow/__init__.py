"""Run-time control flow: its nodes, and what becomes of Python's state where paths meet."""
