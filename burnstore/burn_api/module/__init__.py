"""`Module`: weights under Burn's field names, declared in Python."""
