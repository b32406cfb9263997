"""Rust source for a model: its declarations, and for a checkpoint an `init` too."""
