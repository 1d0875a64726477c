"""The intermediate representation: types, ops, nodes, rewrites and the NumPy evaluator."""
