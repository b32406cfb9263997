"""`--match --plan` keeps the plan's lines, and proposes the rest."""

import numpy as np
import pytest
from pytorch.ports import LLAMA, TALKER, lay_out, layer, llama
from support import asks

import burnstore

same = np.testing.assert_array_equal
BLOCK = "struct Block { fc1: Linear, fc2: Linear }"


def block(path):
    return layer(f"{path}.fc1", 4, 4) | layer(f"{path}.fc2", 4, 4)


@pytest.fixture
def port(tmp_path):
    def run(shapes, rust, lines, config=None, drop=(), **options):
        source = lay_out(tmp_path, shapes, rust, config)
        plan = tmp_path / "plan.toml"
        plan.write_text(f"version = 1\ndrop = {list(drop)}\n[tensors]\n{lines}")
        options = {"schema": tmp_path / "net.rs", "root": "Net", "accept": "match"} | options
        return source, burnstore.load(tmp_path / "hf", match=True, plan=plan, **options)

    return run


def test_one_line_settles_a_block_and_leaves_the_other_to_matching(port):
    shapes, rust = block("left") | block("right"), BLOCK + "struct Net { a: Block, b: Block }"
    source, got = port(shapes, rust, 'a = "right"')
    same(got["a.fc2.weight"], source["right.fc2.weight"].T)
    same(got["b.fc1.bias"], source["left.fc1.bias"])
    with asks("--accept match"):
        port(shapes, rust, 'a = "right"', accept=())


def test_a_line_wins_over_an_identical_path(port):
    source, got = port(
        block("a"),
        BLOCK + "struct Net { a: Block }",
        '"a.fc1" = "a.fc2"\n"a.fc2" = "a.fc1"',
        accept=(),
    )
    same(got["a.fc1.weight"], source["a.fc2.weight"].T)


def test_a_list_is_reversed_by_its_index(port):
    shapes = block("up.0") | block("up.1") | block("up.2")
    source, got = port(shapes, BLOCK + "struct Net { up: Vec<Block> }", '"up.{2-i}" = "up.{i}"')
    for index in range(3):
        same(got[f"up.{2 - index}.fc1.weight"], source[f"up.{index}.fc1.weight"].T)


def test_the_other_items_of_a_list_keep_their_places(port):
    shapes = block("up.0") | block("up.1") | block("up.2")
    source, got = port(shapes, BLOCK + "struct Net { steps: Vec<Block> }", '"steps.1" = "up.1"')
    assert len(got) == len(source)
    same(got["steps.2.fc1.weight"], source["up.2.fc1.weight"].T)


def test_a_copy_leaves_its_source_to_the_field_that_it_suits(port):
    line = 'output = { from = "model.embed_tokens", kind = "Linear" }'
    config = LLAMA | {"tie_word_embeddings": False}
    source, got = port(llama(), TALKER, line, config, rotary="keep")
    same(got["tok.weight"], source["model.embed_tokens.weight"])
    same(got["output.weight"], source["model.embed_tokens.weight"].T)


def test_a_line_for_a_weight_leaves_the_bias_to_matching(port):
    rust = BLOCK + "struct Net { a: Block }"
    source, got = port(block("a"), rust, '"a.fc1.weight" = "a.fc1.weight"')
    same(got["a.fc1.weight"], source["a.fc1.weight"])
    same(got["a.fc1.bias"], source["a.fc1.bias"])


def test_what_is_dropped_is_no_rival(port):
    shapes = layer("net.0", 4, 4) | layer("net.1", 4, 4) | layer("net.2", 4, 4)
    source, got = port(shapes, "struct Net { a: Linear, b: Linear }", "", drop=["net.1.*"])
    same(got["b.weight"], source["net.2.weight"].T)


@pytest.mark.parametrize(
    ("line", "told"), [('c = "a"', "no such module"), ('a = "c"', "the checkpoint has no c")]
)
def test_a_line_that_names_nothing_is_refused(port, line, told):
    with pytest.raises(burnstore.BurnstoreError, match=told):
        port(block("a"), BLOCK + "struct Net { a: Block }", line)
