"""Burn's `record` module: a recorder is a format and a precision."""
