"""The walk along a row, which lets an op such as softmax be written as plain formulas.

`Row` and `launch_rows` are public. softmax.py shows how they are used.
"""

from .launch import launch_rows
from .row import Row

__all__ = ["Row", "launch_rows"]
