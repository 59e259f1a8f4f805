"""Compiler tools, which know nothing of searching."""
