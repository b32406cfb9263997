"""The tree of modules that tensor names show, and the kind of each module."""
