"""Reductions over any axes: `sum`, `max`, `var`, `argmax` and the like."""
