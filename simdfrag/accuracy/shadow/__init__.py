"""The backend that computes a float64 shadow beside every value, and blames its error."""
