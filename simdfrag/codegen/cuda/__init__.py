"""IR as CUDA C++."""
