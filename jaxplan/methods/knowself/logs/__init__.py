"""KnowSelf for your own agent: from its logs and its handbook, with no teacher and no expert."""
