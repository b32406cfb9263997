"""Burn's API in Python: modules, recorders, stores and their adapters."""
