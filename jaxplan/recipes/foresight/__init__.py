"""The foresight study, and the recipe that teaches when to simulate."""
