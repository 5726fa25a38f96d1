"""KnowAgent's recipe and its configs."""
