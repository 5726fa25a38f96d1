"""The parts that layers are made of: mixers, which look at earlier tokens, and feed-forwards."""
