"""Grids of recipes and seeds."""
