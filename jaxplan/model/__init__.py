"""The decoder, its attention, its sharding and its tokenizer."""
