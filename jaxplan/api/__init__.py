"""The commands as functions. A `config` holds what `--config.KEY=VALUE` would, by key."""
