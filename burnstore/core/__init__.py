"""Types that every layer shares. Nothing here knows a file format."""
