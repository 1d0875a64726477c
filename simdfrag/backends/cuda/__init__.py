"""NVIDIA GPUs, through NVRTC and the driver. Neither library is loaded before it is needed."""
