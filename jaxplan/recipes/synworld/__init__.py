"""SynWorld's recipe and its configs."""
