"""The search for the inputs on which a kernel is accurate."""
