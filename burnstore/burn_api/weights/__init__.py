"""Taking tensors from a live module and giving them to one, with adapters and filters between."""
