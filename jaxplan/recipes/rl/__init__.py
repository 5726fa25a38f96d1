"""The recipe for online RL, and its configs."""
