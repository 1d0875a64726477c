"""The only code that knows another library's arrays. It imports no such library but NumPy."""
