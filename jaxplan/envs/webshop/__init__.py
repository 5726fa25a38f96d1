"""WebShop (Yao et al. 2022), in process."""
