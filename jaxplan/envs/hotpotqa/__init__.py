"""HotpotQA (Yang et al. 2018), answered by searching and reading."""
