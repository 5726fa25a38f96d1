"""WKM, planning with a world knowledge model (Qiao et al. 2024, arXiv 2405.14205)."""
