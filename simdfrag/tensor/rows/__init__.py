"""The walk along a row, which lets an op such as softmax be written as plain formulas.

`Row` and `launch_rows` are public. softmax.py shows how they are used.
"""

from .launch import NOT_ARRAYS, launch_rows
from .row import Row

__all__ = ["NOT_ARRAYS", "Row", "launch_rows"]
