"""SynWorld (Fang et al. 2025, arXiv 2504.03561): learn to use tools by trying them."""
