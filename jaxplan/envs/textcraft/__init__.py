"""TextCraft (Prasad et al. 2024, arXiv 2311.05772): crafting by Minecraft's recipes, in text."""
