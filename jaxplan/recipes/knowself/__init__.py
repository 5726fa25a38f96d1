"""KnowSelf's recipe, its configs and its lens."""
