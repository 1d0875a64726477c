"""The fragment language: values, tracing, kernels, programs and lane-wise functions."""
