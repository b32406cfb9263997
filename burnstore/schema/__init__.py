"""A model's structure: the type, Burn's built-in layouts, and where a schema comes from."""
