"""WKM's recipe and its configs."""
