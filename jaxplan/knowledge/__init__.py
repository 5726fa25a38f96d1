"""Knowledge bases: their files, and search in them."""
