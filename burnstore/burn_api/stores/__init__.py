"""Burn's `burn-store`: flat files of a module's tensors, with adapters and filters on the way."""
