"""Naming what an import by equal names lacks, where a rename would give wrong weights."""

from collections.abc import Iterator

from ..checkpoint import Checkpoint
from ..checkpoint.types import Schema
from ..core.errors import listing
from ..core.folding import fold_layers
from ..core.messages import Message
from ..core.names import parent_of
from ..modules.vocabulary import read_name
from ..schema.mismatch import Mismatch
from .config import Config
from .conventions import is_tied
from .matching.targets import TargetTree
from .port import PARAMETRIZED, Port


def _parts(names: list[str]) -> dict[frozenset[str], str]:
    """For each set of q, k and v, or of gate and up, a module that holds just those."""
    found = {}
    for module in map(parent_of, names):
        words = frozenset(read_name(module.rpartition(".")[2]).words)
        found[words & {"q", "k", "v", "gate", "up"}] = module
    return found


def _cases(mismatch: Mismatch, config: Config) -> Iterator[str]:
    if names := [parent_of(name) for name in mismatch.unused if PARAMETRIZED.search(name)]:
        modules = listing(fold_layers(names), 3)
        yield f"PyTorch computes the weight of {modules}: remove the parametrization before saving"
    wanted, given = _parts(mismatch.missing), _parts(mismatch.unused)
    for whole, apart, verb in ((wanted, given, "joined"), (given, wanted, "split")):
        for parts, module in whole.items():
            if len(parts) > 1 and all(frozenset({part}) in apart for part in parts):
                yield Message(
                    "{} is fused, so tensors must be {}, which {match} does",
                    module,
                    verb,
                    match=True,
                )
    if not is_tied(config):
        return
    for name in mismatch.missing:
        words = set(read_name(parent_of(name).replace(".", "_")).words)
        is_head = words & {"lm", "head"} or words == {"out"}
        if is_head and name.endswith("weight") and not any("head" in n for n in mismatch.unused):
            yield Message(
                "config.json ties the head to the token table: {match} copies that to {}",
                name,
                match=True,
            )
            break


def explain_import(port: Port, source: Checkpoint, mismatch: Mismatch, schema: Schema) -> None:
    """Adds the names that are wanted inside each empty Vec, and each case that needs more.

    What is unused gets back its name and shape in the source, which is what options go by.
    """
    origins = {pair.name: pair.sources[0] for pair in port.pairs}
    mismatch.unused = list(dict.fromkeys(origins.get(name, name) for name in mismatch.unused))
    mismatch.shapes |= {name: source[name].shape for name in mismatch.unused if name in source}
    if mismatch.unused and schema.tensors is None:
        for node in TargetTree(schema, lambda _: False, len(source)).root.walk():
            if node.make_item and not any(name.startswith(f"{node.path}.") for name in origins):
                names = (unit.fields[own] for unit in node.sample for own in sorted(unit.required))
                mismatch.missing += (f"{node.path}.N{name[len(node.path) + 2 :]}" for name in names)
    mismatch.cases += _cases(mismatch, source.origin.config)
