"""The right results, by code that shares nothing with the product."""
