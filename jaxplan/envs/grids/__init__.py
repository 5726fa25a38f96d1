"""Games on a grid, as text or as pictures: FrozenLake and Sokoban."""
