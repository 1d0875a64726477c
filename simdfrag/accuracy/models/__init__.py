"""The check of PyTorch models. Importing any module here imports PyTorch."""
