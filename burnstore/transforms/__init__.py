"""From a checkpoint to another. A transform wraps snapshots, and parses no format."""
