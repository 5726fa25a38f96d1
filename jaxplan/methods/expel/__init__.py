"""ExpeL."""
