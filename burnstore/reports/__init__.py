"""What `inspect`, `diff` and `verify` find out, as data."""
