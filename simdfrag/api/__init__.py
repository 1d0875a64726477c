"""The public names, and the choice between the fragment and the tensor form of an op."""
