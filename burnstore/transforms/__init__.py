"""From a checkpoint to another. A transform wraps snapshots, reads nothing and parses no format."""
