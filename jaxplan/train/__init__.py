"""Losses, the sharded step, the loop and checkpoints."""
