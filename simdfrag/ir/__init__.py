"""The intermediate representation: types, ops, nodes, rewrites and the NumPy evaluator."""

from . import ops as ops  # whose rows complete the table of kinds
