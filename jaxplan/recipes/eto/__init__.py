"""ETO's recipe and its configs."""
