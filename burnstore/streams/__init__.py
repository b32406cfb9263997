"""Bytes in and bytes out: files, memory, gzip and atomic replacement."""
