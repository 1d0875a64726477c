"""Scaled dot-product attention, by an online softmax over blocks of keys."""
