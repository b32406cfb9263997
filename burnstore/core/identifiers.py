"""A field named after a Rust keyword is `type` in a record, and `r#type` in a flat file."""

# Not `gen`, which only the 2024 edition reserves.
_KEYWORDS = frozenset(
    """abstract as async await become box break const continue do dyn else enum extern false final
    fn for if impl in let loop macro match mod move mut override priv pub ref return static struct
    trait true try type typeof unsafe unsized use virtual where while yield""".split()  # noqa: SIM905
)


def with_raw_prefixes(name: str) -> str:
    steps = name.split(".")
    if _KEYWORDS.isdisjoint(steps):
        return name
    return ".".join(f"r#{step}" if step in _KEYWORDS else step for step in steps)


def without_raw_prefixes(name: str) -> str:
    return name.removeprefix("r#").replace(".r#", ".")
