"""`sf.debug`: Python runs a kernel or a program itself, and each op is evaluated as it is met."""
