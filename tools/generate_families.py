"""Writes burnstore/modules/families.json from what `survey_transformers.py` has recorded.

    python tools/generate_families.py FOLDER

It then imports each architecture on paper, and counts those that are stopped or wrong.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from burnstore.checkpoint import Checkpoint
from burnstore.checkpoint.facts import Orientation, Origin
from burnstore.checkpoint.snapshot import TensorSnapshot
from burnstore.core.dtypes import NUMPY_NAMES
from burnstore.core.errors import BurnstoreError
from burnstore.core.folding import LAYER_INDEX
from burnstore.core.limits import Limits
from burnstore.core.names import join_path, parent_of
from burnstore.core.payloads import Payload
from burnstore.modules import families, vocabulary
from burnstore.modules.families import (
    AFFINE_OFFSET,
    ANY_PATH,
    FUSED,
    MATRIX,
    ROTARY,
    ROTARY_SHARE,
    SCALE_OFFSET,
    TIED,
    UNSURE,
    VECTOR,
)
from burnstore.modules.kinds import NORMS, PARAM
from burnstore.modules.tree import grow_tree
from burnstore.pytorch.evidence import Evidence
from burnstore.pytorch.importing import ImportRequest, import_checkpoint

TABLE = Path(families.__file__).with_suffix(".json")
DTYPES = {name: dtype for dtype, name in NUMPY_NAMES.items()}
Survey = dict[str, Any]


def blank_tensors(survey: Survey) -> dict[str, TensorSnapshot]:
    return {
        name: TensorSnapshot(name, DTYPES[dtype], tuple(shape), Payload())
        for name, (dtype, shape) in survey["tensors"].items()
        if dtype in DTYPES
    }


def list_facts(survey: Survey) -> Iterator[tuple[dict[str, Any], str, str, bool]]:
    """Yields a module, a convention, its answer, and whether the module's name gives that too."""
    root = grow_tree(blank_tensors(survey).values(), {}, Limits())
    for module in survey["modules"]:
        branch, kind = root.at(module["path"]), module["kind"]
        has_bias = "bias" in branch.leaves
        if branch.rank("weight") == 2 and kind not in NORMS:
            named = vocabulary.matrix_named(branch)
            # Its bias shows a Linear, unless that might be a Conv1D.
            is_shown = has_bias and kind == "Linear" and not named
            yield module, MATRIX, kind or UNSURE, is_shown or named == kind is not None
        if branch.rank("weight") != 1:
            continue
        is_norm = kind in NORMS or (not kind and "Norm" in module["class"])
        if is_norm:
            offset = str(int(module["less_one"]))
            yield module, AFFINE_OFFSET if has_bias else SCALE_OFFSET, offset, False
        if not has_bias:
            is_named = is_norm and vocabulary.names_norm(branch)
            yield module, VECTOR, kind or ("Norm" if is_norm else PARAM), is_named


def list_probed(survey: Survey) -> Iterator[tuple[dict[str, Any], str, str, bool]]:
    """Yields, as `list_facts` does, what running a small model showed.

    A layer that could not be run is unsure, so that it gets no answer from a namesake.
    """
    probed: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in survey.get("conventions", ()):
        path, (answer, _, share) = LAYER_INDEX.sub("#", each["path"]), each["answer"].partition(":")
        probed[each["convention"], path].add(answer)
        if share:
            # An odd default size of head rounds the share, which then suits no other size.
            is_round = (
                share != UNSURE and abs(float(share) * 120 - round(float(share) * 120)) < 0.01
            )
            share = share if is_round else UNSURE
            probed[ROTARY_SHARE, path].add(share)
    for (convention, _), answers in probed.items():
        if convention == ROTARY and len(answers) > 1:  # reordering does an unrotated layer no harm
            answers.discard("none")
    rotates = any(key[0] == ROTARY and answers != {"none"} for key, answers in probed.items())
    rotates |= bool(re.search('["_](rope|rotary)', json.dumps(survey["config"])))
    names = {(convention, path.rpartition(".")[2]) for convention, path in probed}
    for module in survey["modules"]:
        path, name = LAYER_INDEX.sub("#", module["path"]), module["path"].rpartition(".")[2]
        is_query = "q" in vocabulary.read_name(name).words and module["kind"] not in NORMS
        for convention in (FUSED, ROTARY, ROTARY_SHARE) if rotates else (FUSED,):
            if (convention, name) in names or (convention == ROTARY and is_query):
                answer, *others = probed.get((convention, path)) or [UNSURE]
                yield module, convention, UNSURE if others else answer, False


def shortest_endings(answers: Mapping[str, str], wanted: set[str]) -> dict[str, str]:
    """Returns for each wanted path its shortest ending that no path with another answer has."""
    seen = defaultdict(set)
    for path, answer in answers.items():
        for ending in families.endings_of(path):
            seen[ending].add(answer)
    chosen: dict[str, str] = {}
    for path in sorted(wanted):
        # A bare `norm` is too common a name to mark an exception among norms stored less 1.
        endings = [
            each for each in families.endings_of(path) if "." in each or answers[path] != "0"
        ]
        if endings:
            ending = next((each for each in endings[::-1] if len(seen[each]) == 1), endings[0])
            if chosen.setdefault(ending, answers[path]) != answers[path]:
                chosen[ending] = UNSURE
    return chosen


def tabulate(convention: str, facts: list[tuple[str, str, bool]]) -> dict[str, str]:
    """Returns a family's entry for one convention, which is empty where all is as usual."""
    answers = {path: answer for path, answer, _ in facts}
    if convention in (SCALE_OFFSET, AFFINE_OFFSET) and len(set(answers.values())) == 1:
        return {"1": ANY_PATH} if "1" in answers.values() else {}
    chosen = shortest_endings(answers, {path for path, _, is_usual in facts if not is_usual})
    # A path that is itself the ending of a longer one would decide for that too.
    shadowed = {
        path
        for path, answer in answers.items()
        if any(chosen.get(ending, answer) != answer for ending in families.endings_of(path))
    }
    entry = defaultdict(list)
    for ending, answer in sorted((shortest_endings(answers, shadowed) | chosen).items()):
        entry[answer].append(ending)
    return {answer: " ".join(endings) for answer, endings in sorted(entry.items())}


def make_table(surveys: Mapping[str, Survey]) -> dict[str, dict[str, dict[str, str]]]:
    """A tower that cannot be built alone gets its entry from the models that hold it."""
    built = {name: each for name, each in surveys.items() if "problem" not in each}
    facts: dict[str, dict[str, list[tuple[str, str, bool]]]] = {name: {} for name in built}
    for name, survey in built.items():
        for module, convention, answer, is_usual in chain(list_facts(survey), list_probed(survey)):
            for family in {name, name if module["tower"] in built else module["tower"]}:
                listed = facts.setdefault(family, {}).setdefault(convention, [])
                listed.append((module["path"], answer, is_usual))
    table = {}
    for name, conventions in facts.items():
        entries = {each: tabulate(each, conventions[each]) for each in sorted(conventions)}
        table[name] = {convention: entry for convention, entry in entries.items() if entry}
        if name in built and built[name]["config"].get("tie_word_embeddings"):
            table[name][TIED] = {"1": ANY_PATH}
    for name, survey in surveys.items():
        if survey.get("less_one"):
            table.setdefault(name, {SCALE_OFFSET: {UNSURE: ANY_PATH}})
    return dict(sorted(table.items()))


def judge_import(survey: Survey) -> str:
    """Imports an architecture by its config, and compares each kind with the module's class."""
    tensors, origin = blank_tensors(survey), Origin(config=survey["config"])
    for tensor in tensors.values():
        tensor.data.nbytes = 0
    source = Checkpoint(tensors, origin=origin, orientation=Orientation.PYTORCH)
    try:
        result, _ = import_checkpoint(source, ImportRequest(keeps_conventions=True), Evidence())
    except BurnstoreError as error:
        return f"stopped: {error.questions[0].text if error.questions else error.cause}"
    paths = set(map(parent_of, result))
    for module in survey["modules"]:
        path, kind = module["path"], module["kind"]
        if kind and path in paths and join_path(path, "weight") in tensors:
            is_turned = result.module_kinds.get(path) == "Linear" and (
                join_path(path, "weight") not in (result.history or {})
            )
            is_norm = join_path(path, "gamma") in result
            if (is_turned, is_norm) != (kind == "Linear", kind in NORMS):
                return f"wrong: {path} is a {module['class']}"
    return "right"


def main(folder: Path) -> None:
    surveys = {file.stem: json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json"))}
    built = {name: each for name, each in surveys.items() if "problem" not in each}
    [version] = {each["transformers"] for each in built.values()}
    rows = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in make_table(surveys).items())
    body = ",\n".join(rows)
    TABLE.write_text(f'{{"transformers": "{version}", "families": {{\n{body}\n}}}}\n', newline="\n")
    verdicts = {name: judge_import(each) for name, each in built.items()}
    for name, verdict in verdicts.items():
        if verdict != "right":
            print(f"{name}: {verdict}")
    print(f"{list(verdicts.values()).count('right')} of {len(built)} architectures are right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
