"""A built-in suite of 20 working tools that are badly described."""
