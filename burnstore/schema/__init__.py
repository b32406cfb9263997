"""A model's structure: built-in types, where a schema comes from, and fitting tensors to one."""
