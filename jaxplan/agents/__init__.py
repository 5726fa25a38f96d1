"""What agents are made from, and the parts of them that all methods share."""
