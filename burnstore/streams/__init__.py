"""Bytes in and out: sources, sinks, gzip and files that appear whole or not at all."""
