"""What the rows of a checkpoint's matrices mean: by config.json's keys, and else by its family."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..core.folding import LAYER_INDEX
from ..modules.families import FUSED, ROTARY, ROTARY_SHARE, TIED, UNSURE, family_of, name_in
from .config import Config, count_in, head_counts, head_size, mentions_rotary

HALVES, NEIGHBOURS, UNROTATED = "halves", "neighbours", "none"
_TOWERS = (re.compile(r"(?i)vis(ion|ual)|image|video"), re.compile(r"(?i)audio|speech"))
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
_NEIGHBOUR_KEYS = ("rope_interleave", "rope_interleaved", "rotary_emb_interleaved")
_SHARE_KEYS = ("partial_rotary_factor", "rotary_pct", "rope_pct", "rotary_emb_fraction")
_OTHER_SHARE = re.compile(r"qk_rope_head_dim|partial_ro.*|rotary_percent.*|rope_ratio")


class FusedRows(NamedTuple):
    """The rows of a fused layer, which repeat one run for each part, `groups` times."""

    parts: tuple[str, ...]
    rows: tuple[int, ...]
    """How many each part has in all."""
    groups: int = 1

    @property
    def runs(self) -> str:
        return " ".join(str(each // self.groups) for each in self.rows)

    @property
    def sorting(self) -> tuple[str, ...]:
        """The steps after which each part's rows lie together."""
        return (f"deinterleave {self.runs}",) if self.groups > 1 else ()

    def steps_for(self, part: str) -> tuple[str, ...]:
        at = self.parts.index(part)
        return (*self.sorting, f"split {sum(self.rows[:at])} {sum(self.rows[: at + 1])}")


def _inner_configs(config: Config) -> Iterator[tuple[str, Config]]:
    return ((key, value) for key, value in config.items() if isinstance(value, dict))


def _text_config(config: Config) -> Config:
    return next((inner for key, inner in _inner_configs(config) if key in _TEXT_KEYS), config)


def is_tied(config: Config) -> bool | None:
    """Whether a language model's head is its token table. None if nothing tells."""
    classes = config.get("architectures")
    if classes and not re.search("LM|Generation|PreTraining|MTModel", str(classes)):
        return False
    configs = (config, _text_config(config))
    for each in configs:
        if type(told := each.get("tie_word_embeddings")) is bool:
            return told
    families = list(filter(None, map(family_of, configs)))
    return families[0].has(TIED) if families else None


class Conventions:
    """The conventions of the PyTorch module at `path`, by the config of the tower it lies in."""

    def __init__(self, config: Config, path: str) -> None:
        self._path, self._whole, self.config = path, config, _text_config(config)
        self.is_side_tower = False
        for tower in _TOWERS:
            if tower.search(path):
                found = (inner for key, inner in _inner_configs(config) if tower.search(key))
                if (inner := next(found, None)) is not None:
                    self.config, self.is_side_tower = inner, True
        self.family = family_of(self.config)

    def _look_up(self, convention: str) -> str | None:
        """A model that holds towers was surveyed with its usual ones, so a named tower wins."""
        is_named = self.config is not self._whole and name_in(self.config)
        whole = None if is_named and not self.family else family_of(self._whole)
        for family in filter(None, [self.family, whole]):
            if (answer := family.look_up(convention, self._path)) not in (None, UNSURE):
                return answer
        return None

    @property
    def rotary_order(self) -> str | None:
        """Which rows of a head are turned together, if that is known."""
        for key in _NEIGHBOUR_KEYS:
            if type(told := self.config.get(key)) is bool:
                return NEIGHBOURS if told else HALVES
        if self.is_side_tower and self.family and not self.family.has(ROTARY):
            return None if mentions_rotary(self.config) else UNROTATED
        order = self._look_up(ROTARY)
        # Some families rotate only if a key says so, which it does not by default.
        is_told = "rotary" in str(self.config.get("position_embedding_type"))
        return None if order == UNROTATED and is_told else order

    def rotated_rows(self, size: int) -> int | None:
        """Returns how many of the first rows of a head are rotated, if that is known."""
        settings = {**self.config, **self._rope_parameters()}
        if settings.get("rope_type") == "proportional":  # whose unturned pairs span the head too
            return size
        if rows := count_in(settings, "rotary_dim"):
            return rows
        for key in _SHARE_KEYS:
            if type(settings.get(key)) in (int, float):
                return int(size * settings[key]) if 0 < settings[key] <= 1 else None
        by_layer = any(isinstance(each, dict) for each in self._rope_parameters().values())
        if by_layer or any(_OTHER_SHARE.fullmatch(key) for key in settings if settings[key]):
            return None
        if share := self._look_up(ROTARY_SHARE):
            return round(size * float(share))
        return None if self._look_up(ROTARY) else size

    def _rope_parameters(self) -> Config:
        """Returns those of this module's layer, where each type of layer has its own."""
        given, types = self.config.get("rope_parameters"), self.config.get("layer_types")
        if not isinstance(given, dict):
            return {}
        index = LAYER_INDEX.search(self._path)
        if index and isinstance(types, list) and int(index[0]) < len(types):
            own = given.get(str(types[int(index[0])]))
            if isinstance(own, dict):
                return {"partial_rotary_factor": 1, **own}
        return given

    def fused_layout(self, parts: tuple[str, ...], rows: int, columns: int) -> FusedRows | None:
        """Returns the layout that the family has, if the table knows it and the shape suits it."""
        order, _, groups = (self._look_up(FUSED) or "").partition("/")
        if sorted(order.split(",")) != sorted(parts):
            return None
        if not (sizes := self._sizes(tuple(order.split(",")), rows, columns)):
            return None
        count = self._shared_heads if groups == "heads" else int(groups or 1)
        if not count or any(each % count for each in sizes):
            return None
        return FusedRows(tuple(order.split(",")), sizes, count)

    def usual_layouts(self, parts: tuple[str, ...], rows: int, columns: int) -> list[FusedRows]:
        """Returns the layouts that such a layer may have in an unlisted family."""
        sizes = self._sizes(parts, rows, columns)
        if not sizes and "q" in parts:
            others, left = divmod(rows - columns, len(parts) - 1)
            if rows % len(parts) == 0 and rows > len(parts) * columns:
                sizes = (rows // len(parts),) * len(parts)
            elif others > 0 and not left:
                sizes = tuple(columns if part == "q" else others for part in parts)
        if not sizes:
            return []
        layouts, groups = [FusedRows(parts, sizes)], self._shared_heads or 1
        if "gate" in parts:
            layouts.append(FusedRows(parts[::-1], sizes))
        elif groups > 1 and not any(each % groups for each in sizes):
            layouts.append(FusedRows(parts, sizes, groups))
        return layouts

    @property
    def _shared_heads(self) -> int | None:
        counts = head_counts(self.config)
        return counts[1] if counts else None

    def _sizes(self, parts: tuple[str, ...], rows: int, columns: int) -> tuple[int, ...] | None:
        heads, shared = head_counts(self.config) or (1, 1)
        if "q" not in parts or (heads == shared and rows == len(parts) * columns):
            return None if rows % len(parts) else (rows // len(parts),) * len(parts)
        size = head_size(self.config) or columns // heads
        sizes = tuple(size * (heads if part == "q" else shared) for part in parts)
        return sizes if sum(sizes) == rows else None
