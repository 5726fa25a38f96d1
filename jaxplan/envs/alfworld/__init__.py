"""ALFWorld (Shridhar et al. 2021): a native engine, an expert and generated households."""
