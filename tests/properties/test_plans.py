"""Any plan does what NumPy does, and `--to-pytorch --fuse` takes it back."""

import io
import itertools
import json
from math import prod

import numpy as np
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.ports import neighbours
from support import assert_same

import burnstore

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)


def divisors(number):
    return [each for each in range(1, number + 1) if number % each == 0]


@st.composite
def steps(draw, array):
    """Operations that can be undone, and what NumPy makes of the array under them."""
    texts = []
    for name in draw(st.lists(st.sampled_from(["transpose", "permute", "reshape", "rotary"]))):
        if name == "transpose" and array.ndim == 2:
            text, array = name, array.T
        elif name == "permute":
            axes = draw(st.permutations(range(array.ndim)))
            text, array = f"permute {' '.join(map(str, axes))}", array.transpose(axes)
        elif name == "reshape":
            rows = draw(st.sampled_from(divisors(array.size)))
            text, array = f"reshape {rows} -1", array.reshape(rows, -1)
        elif name == "rotary" and len(array) > 1:
            size = 2 * draw(st.integers(1, len(array) // 2))
            rows = size * draw(st.integers(1, len(array) // size))
            text = f"rotary {size} {rows}"
            array = np.concatenate([neighbours(array[:rows], size), array[rows:]])
        else:
            continue
        texts.append(text)
    return texts, array


@st.composite
def ports(draw):
    """Sources in which no value repeats, a plan's rules for them, and the tensors that it makes."""
    dtype = draw(st.sampled_from(["f2", "f4", "f8", "i8"]))
    sources, rules, made = {}, [], {}

    def source(shape):
        name, start = f"s{len(sources)}", sum(each.size for each in sources.values())
        counting = np.arange(start, start + prod(shape), dtype=f"u{str(dtype)[1]}")
        sources[name] = counting.view(dtype).reshape(shape)
        return name

    def rule(names, array, before=()):
        after, made[f"t{len(rules)}"] = draw(steps(array))
        fields = f"from = {json.dumps(names)}, do = {json.dumps([*before, *after])}"
        rules.append(f"t{len(rules)} = {{ {fields} }}")

    for way in draw(st.lists(st.sampled_from(["copy", "join", "split"]), min_size=1, max_size=3)):
        first = source(shape := draw(shapes))
        if way == "join":
            names = [first, source((draw(st.integers(1, 4)), *shape[1:]))]
            rule(names, np.concatenate([sources[name] for name in names]))
        elif way == "copy":
            for _ in range(draw(st.integers(1, 2))):
                rule([first], sources[first])
        else:
            before, whole = draw(steps(sources[first]))
            cuts = sorted({0, len(whole), *draw(st.lists(st.integers(0, len(whole)), max_size=3))})
            for start, stop in draw(st.permutations(list(itertools.pairwise(cuts)))):
                rule([first], whole[start:stop], [*before, f"split {start} {stop}"])
    return sources, rules, made


@settings(max_examples=settings().max_examples * 3)
@given(ports(), st.sampled_from(["bpk", "safetensors"]))
def test_a_plan_and_its_inverse(tmp_path_factory, port, to):
    (sources, rules, made), output = port, io.BytesIO()
    plan = tmp_path_factory.getbasetemp() / "generated.toml"
    plan.write_text("\n".join(["version = 1", "[tensors]", *rules]))
    burnstore.convert(safetensors.numpy.save(sources, {"format": "pt"}), output, to=to, plan=plan)
    assert_same(burnstore.load(output.getvalue()), made)
    assert_same(burnstore.load(output.getvalue(), to_pytorch=True, fuse=True), sources)
