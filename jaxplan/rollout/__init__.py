"""The host-side loop that plays many episodes at once. Never imports JAX."""
