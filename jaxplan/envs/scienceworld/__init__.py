"""ScienceWorld (Wang et al. 2022), on the official package."""
