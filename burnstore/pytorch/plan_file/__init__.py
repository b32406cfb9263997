"""Ports: imports that need more than a change of layout, as plan files, and their way back."""
