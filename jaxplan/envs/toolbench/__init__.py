"""StableToolBench's queries, on its virtual API server or on simulated APIs."""
