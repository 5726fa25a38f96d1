"""KnowAgent, planning with action knowledge (Zhu et al. 2024, arXiv 2403.03101)."""
