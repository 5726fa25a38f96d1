"""The layer lens, plots and tables."""
