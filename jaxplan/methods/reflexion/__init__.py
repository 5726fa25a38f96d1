"""Reflexion."""
