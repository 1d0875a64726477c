"""The search for a few ops to widen or fuse."""
