"""Train and study language agents that plan with knowledge."""
