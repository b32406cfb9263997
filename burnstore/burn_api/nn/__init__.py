"""The classes of Burn's built-in modules. Users import them from `burnstore.nn`."""
