"""Text in any of the encodings that JSON allows, which are also those that editors write."""

from json import detect_encoding


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Faults are replaced."""
    return data.decode(detect_encoding(data), "replace")
