"""KnowSelf (Qiao et al. 2025, arXiv 2504.03553): act, reflect, or ask for a rule."""
