"""Online RL: groups of episodes on one task, rewarded for winning and charged for help."""
