"""The reference: IR evaluated in NumPy. It shares no arithmetic with csrc/."""
