"""Telling checkpoints, and training state from a model, by the names of files.

All that depends on a file's name is here. It settles only what the bytes leave open.
"""

import re
from bisect import bisect
from collections.abc import Collection, Iterable
from itertools import takewhile

from ..checkpoint.facts import TARGETS

_OPTIMIZER = re.compile("optim(i[sz]er)?", re.IGNORECASE)
_SCHEDULER = re.compile("sched", re.IGNORECASE)
_MOST_GUESSES = 8
# Records come first: a flat file beside one was probably made from it, perhaps with other names.
ENDINGS = tuple(
    f".{label}" for label in sorted(TARGETS, key=lambda label: not TARGETS[label].format.is_record)
)
# These are compiled on first use, as only a folder needs them.
_ANY_ENDING = r"(?i)(?<=[^/])\.(bpk|mpk|bin|json|safetensors|pt|pth|ckpt)(\.gz|\.index\.json)?$"
# macOS keeps a file's attributes under its name with `._` in front.
_PROMISING = (
    r"(?is)(?!\._)(.*\.(mpk|mpk\.gz|bpk|safetensors)|(model|optim|scheduler)-[0-9]+\.bin(\.gz)?)"
)
_SUGGESTIVE = (
    r"(?is)(?!\._)"
    r"(.*\.(bin|pt|pth|ckpt|index\.json)|.*\.(bin|json|pt|pth|ckpt|bpk|safetensors)\.gz"
    r"|(.*[-_.])?(model|optim|optimizer|scheduler|weights|checkpoint|record)([-_.]?[0-9]+)?\.json)"
)
_LEARNERS_MODEL = r"model-[0-9]+\..+"
_TRAINERS_OWN = r"training_args\.bin|rng_state(_[0-9]+)?\.pth"
_TRAINERS_STATE = r"(optimizer|scheduler|scaler)\.(pt|bin)"
TRAINERS_MARKS = ("trainer_state.json", "training_args.bin", "rng_state.pth")


def kind_named(file_name: str) -> str | None:
    """The training state that a file's name suggests."""
    if _SCHEDULER.search(file_name):
        return "scheduler"
    return "optimizer" if _OPTIMIZER.search(file_name) else None


def strip_ending(path: str) -> str:
    """The path without the ending of a checkpoint's format, if it has one."""
    return re.sub(_ANY_ENDING, "", path)


def promises_checkpoint(file_name: str) -> bool:
    """Whether only a checkpoint is ever called this."""
    return re.fullmatch(_PROMISING, file_name) is not None


def suggests_checkpoint(file_name: str) -> bool:
    """Whether a checkpoint is often called this. `.bin` and `.json.gz` hold other things too."""
    return promises_checkpoint(file_name) or re.fullmatch(_SUGGESTIVE, file_name) is not None


def is_learners_model(folder_name: str, file_name: str) -> bool:
    """Whether Burn's `Learner` keeps an epoch's model under these names."""
    return folder_name == "checkpoint" and re.fullmatch(_LEARNERS_MODEL, file_name) is not None


def is_trainers_state(file_name: str, beside: Collection[str]) -> bool:
    """Whether Hugging Face's `Trainer` keeps something other than weights under this name."""
    if re.fullmatch(_TRAINERS_STATE, file_name):
        return any(mark in beside for mark in TRAINERS_MARKS)
    return re.fullmatch(_TRAINERS_OWN, file_name) is not None


def names_of_model(optimizer: str) -> list[str]:
    """The names that are to this one as a trainer's `model-3` is to its `optim-3`."""
    name, count = _OPTIMIZER.subn("model", optimizer)
    if not count:
        return []
    stem = next((name[: -len(end)] for end in ENDINGS if name.lower().endswith(end)), name)
    return list(dict.fromkeys([name, *(stem + ending for ending in ENDINGS)]))


class ModelNames:
    """The names in a folder that may be a model's, sorted so that a search need not scan them."""

    def __init__(self, names: Iterable[str]) -> None:
        names = sorted(n for n in names if n.lower().endswith(ENDINGS) and not kind_named(n))
        self._groups = [[n for n in names if ("model" in n) is says] for says in (True, False)]

    def nearest(self, own: str) -> list[str]:
        """The few that begin most like `own`, and of equals those that say "model"."""
        near: list[str] = []
        for names in self._groups:
            place = bisect(names, own)
            near += names[max(0, place - _MOST_GUESSES - 1) : place + _MOST_GUESSES]
        near.sort(key=lambda name: -sum(takewhile(bool, map(str.__eq__, name, own))))
        return [name for name in near if name != own][:_MOST_GUESSES]
