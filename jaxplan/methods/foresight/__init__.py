"""Agents that try their plans on a world model (Qian et al. 2026, arXiv 2601.03905)."""
