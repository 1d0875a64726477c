"""Matrix products: `matmul`, `linear` and the matrix form of `dot`."""
