"""How options are spelled in messages: as flags on the command line, and as keywords in Python.

Every message is written with flags, as a shell would take them. `Notices` and `BurnstoreError`
pass it through here on its way out. A flag counts only at the start of a word, so quotes and
paths are left alone, and `verbatim` sets apart the names that a file supplied.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

# Each flag, by the sorts of its arguments. A test holds this to the command line's own list.
_FLAGS = {
    "": "half dequantize from-pytorch to-pytorch fuse norm-first no-norm-first strict match"
    " overwrite dry-run verify no-sync copy-others stats",
    "number": "block gzip-level jobs merge-lora atol rtol",
    "choice": "dtype optimizer-dtype on-overflow rotary quantize lr-schedule to burn source-burn",
    "text": "keep include exclude allow-missing skip schema root key plan save-plan out-dir report"
    " cluster",
    "text text": "rename metadata",
    "word kind": "kind",
    "setting": "limit",
}
ARGUMENTS = {flag: sorts.split() for sorts, flags in _FLAGS.items() for flag in flags.split()}

_WORD = r"""(?!--)(?:'[^']*'|"[^"]*"|[^\s'"();,:.]|[,:](?=\S)|\.(?! [A-Z]))+"""
_ENDS = r"(?=$|[,;:)]|\. | or --| --)"
# A plain word may be prose, so it is an argument only where nothing else could be meant.
_PROSE = "it|them|too|instead|alone|again|first|now|here|either|or|and|with|does|is|was"
_PATTERNS = {
    "word": _WORD,
    "text": rf"(?![a-z]+\b(?![^\s,;:).]|\.\S)){_WORD}|(?!(?:{_PROSE})\b)[a-z]+{_ENDS}",
    "kind": r"[A-Z]\w*",
    "number": r"(?:[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?|[A-Z]+)\b",
    "choice": r"(?:b?f(?:16|32|64)|error|inf|clamp|reorder|keep|q[48]|0\.[0-9]+|[A-Z]+|safetensors"
    r"|(?:bpk|mpk|bin|json)(?:\.gz)?"
    r"|(?:,?(?:constant|linear|cosine|exponential|noam|step|composed))+)\b",
    "setting": r"\w+=\w+",
}
# Code in backticks and whole commands are for a shell whoever reads them.
_FLAG = r"`[^`]*`|burnstore (?:convert|inspect|diff|verify|schema) [^;]*|(?<![^\s(])--([a-z-]+)"
_FLAG += r"(?![\w=/]|\.\w|[a-z-])"
_ASKS = r"(?i)\b(?:pass|add|give|see|use|name|choose|try)\b"
_OTHERWISE = r"\b(?:drop|without|instead of|another|other|later|earlier|fewer|\w+er) $"
_MARK = "\ufdd0"  # a noncharacter, which Unicode keeps for a program's own use

_speaks_flags = ContextVar("speaks_flags", default=False)


@contextmanager
def speaking(flags: bool) -> Iterator[None]:
    """Has messages keep their flags, for a reader who is at the command line."""
    token = _speaks_flags.set(flags)
    try:
        yield
    finally:
        _speaks_flags.reset(token)


def speaks_flags() -> bool:
    return _speaks_flags.get()


def verbatim(name: str) -> str:
    """Marks text from a file, so that nothing in it is taken for a flag."""
    return name.replace("--", f"{_MARK}--")


def unmarked(text: str) -> str:
    return text.replace(f"{_MARK}--", "--")


class _Mention(NamedTuple):
    """A flag in a message, with as many of its arguments as follow it."""

    flag: str
    arguments: list[str]
    start: int
    end: int

    @property
    def keyword(self) -> str:
        return "limits" if self.flag == "limit" else self.flag.removeprefix("no-").replace("-", "_")


def _mentions(text: str) -> Iterator[_Mention]:
    end = 0
    for found in re.finditer(_FLAG, text) if "--" in text else ():
        if found[1] not in ARGUMENTS or found.start() < end:
            continue
        import shlex

        sorts, end, words = ARGUMENTS[found[1]], found.end(), list[str]()
        for sort in sorts:
            if not (word := re.compile(f" ({_PATTERNS[sort]})").match(text, end)):
                break
            words += shlex.split(unmarked(word[1]))[:1] if "'" in word[1] else [unmarked(word[1])]
            end = word.end()
        if "kind" in sorts and len(words) < len(sorts):
            words, end = [], found.end()
        yield _Mention(found[1], words, found.start(), end)


def _literal(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _as_keyword(mentions: list[_Mention]) -> str:
    """One keyword for one flag, or for a flag that is repeated."""
    first = mentions[0]
    sorts, rows = ARGUMENTS[first.flag], [each.arguments for each in mentions if each.arguments]
    if not sorts:
        value = str(not first.flag.startswith("no-"))
    elif not rows:
        value = ""
    elif sorts == ["setting"]:
        value = f"Limits({', '.join(row[0] for row in rows)})"
    elif sorts == ["number"]:
        value = rows[-1][0]
    elif len(rows[0]) == 2:
        value = f"{{{', '.join(': '.join(map(_literal, row)) for row in rows)}}}"
    else:
        items = ", ".join(_literal(row[0]) for row in rows)
        value = items if len(rows) == 1 else f"[{items}]"
    return f"{first.keyword}={value}"


def _runs(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each run of neighbouring flags lies, and the keywords that it stands for."""
    runs: list[list[_Mention]] = []
    for mention in _mentions(text):
        if not runs or text[runs[-1][-1].end : mention.start] != " ":
            runs.append([])
        runs[-1].append(mention)
    for run in runs:
        by_flag: dict[str, list[_Mention]] = {}
        for mention in run:
            by_flag.setdefault(mention.flag, []).append(mention)
        yield run[0].start, run[-1].end, ", ".join(map(_as_keyword, by_flag.values()))


def in_readers_words(notice: str) -> str:
    """The notice with keywords in place of its flags, unless it is for the command line."""
    for start, end, keywords in () if speaks_flags() else reversed(list(_runs(notice))):
        # A message may have given the keyword beside its flag already.
        notice = notice[:start] + keywords + notice[end:].removeprefix(f" ({keywords})")
    return notice


def keywords_beside(*parts: str) -> str:
    """What follows a line of an error in Python. Its flags stay, since programs match on them."""
    if speaks_flags():
        return ""
    found = dict.fromkeys(keywords for part in parts for _, _, keywords in _runs(part))
    missing = [keywords for keywords in found if not any(keywords in part for part in parts)]
    return f" (in Python: {'; '.join(missing)})" if missing else ""


def ends_in_argument(text: str) -> bool:
    """Whether a full stop after the text would be pasted as a part of a name or a pattern."""
    last = [each for each in _mentions(text) if each.arguments and each.end == len(text)]
    return any(ARGUMENTS[each.flag][-1] in ("text", "kind") for each in last)


def _is_given(mention: _Mention, given: Mapping[str, object]) -> bool:
    """A flag with arguments of its own is news, unless it was given with those very ones."""
    if mention.keyword not in given:
        return False
    value = given[mention.keyword]
    if not ARGUMENTS[mention.flag]:
        return value is not mention.flag.startswith("no-")
    values = value if isinstance(value, tuple) else (value,)
    spelled = (list(map(str, each)) if isinstance(each, tuple) else [str(each)] for each in values)
    return not mention.arguments or mention.arguments in spelled


def _still_asking(clause: str, given: Mapping[str, object]) -> str:
    """What is left of a clause once it asks for nothing that was given: perhaps nothing."""
    mentions = list(_mentions(clause))
    needless = [
        each
        for each in mentions
        if re.search(_ASKS, clause[: each.start])
        and not re.search(_OTHERWISE, clause[: each.start])
        and _is_given(each, given)
    ]
    if needless and needless == mentions:
        return ""
    for each in reversed(needless):
        before, after = clause[: each.start], clause[each.end :]
        if choice := re.match(",? (?:or|and) (?=--)", after):
            clause = before + after[choice.end() :]
        elif choice := re.search(",? (?:or|and) $", before):
            clause = before[: choice.start()] + after
    return clause


def without_given(notice: str, given: Mapping[str, object]) -> str:
    """The notice less any way out that asks for an option in `given`, which is by keyword."""
    if not (given and "--" in notice):
        return notice
    notice, *rest = re.split(r"(; |\. (?=[A-Z])|(?:, so|:) (?=pass\b))", notice)
    for joint, clause in zip(rest[::2], rest[1::2], strict=True):
        if clause := _still_asking(clause, given):
            notice += joint + clause
    return notice
