"""Gives Python's own control flow its meaning on run-time values, by rewriting a function's source.

syntax.py turns each statement and operator into calls of statements.py and expressions.py. Those
do what Python would unless they meet a traced value, and then use the constructs of lang/flow/.
"""
