"""A method is an agent plus the functions that make its training data."""
