"""Plan files: a port as TOML, which a user can read, edit and run again."""
