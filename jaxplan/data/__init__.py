"""Readers, tokenised examples and forest batches."""
