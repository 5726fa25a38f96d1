"""Plain records, the protocols, chat rendering and errors. Never imports JAX."""
