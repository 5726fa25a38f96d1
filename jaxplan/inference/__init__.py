"""Language models: the batched local engine and the client for servers."""
