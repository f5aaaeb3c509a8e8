"""Asking an LLM for descriptor sets. Only text is ever sent to it."""
