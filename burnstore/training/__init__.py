"""Optimizer and scheduler state, between Burn's records and the flat files of 0.22."""
