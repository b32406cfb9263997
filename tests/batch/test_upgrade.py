"""`upgrade`: whole projects, with no option."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from batch.folders import (
    JOURNAL,
    command,
    in_this_process,
    listed,
    make,
    needs_links,
    reports,
    weights,
)
from support import ROOT, bpk, bpk_header, mpk, param, tensor

import burnstore
from burnstore import BinBytesRecorder, Module, NamedMpkBytesRecorder, nn

FIXTURES = ROOT / "tests" / "fixtures"
MANIFEST = b'[package]\nname = "net"\n'
ONE = "0400000000000"  # the id 1


class Net(Module):
    fc: nn.Linear


RECORD = Net(nn.Linear(3, 2)).into_record()
BINCODE, NAMED = BinBytesRecorder().record(RECORD), NamedMpkBytesRecorder().record(RECORD)


def rust(field="fc", name="Net"):
    return f"#[derive(Module)] struct {name}<B: Backend> {{ {field}: Linear<B> }}\n".encode()


def crate(folder="", source=None):
    return {f"{folder}Cargo.toml": MANIFEST, f"{folder}src/lib.rs": source or rust()}


def upgrade(source="runs", destination="new", **options):
    with in_this_process():
        return burnstore.upgrade(source, destination, sync=False, **options)


def outcomes(*arguments, **options):
    found = (each for each in upgrade(*arguments, **options) if each.destination)
    return {Path(each.destination).name: each.status for each in found}


def tensors_in(path):
    return list(burnstore.load(path))


def adam(shape=(2, 3), owner=ONE):
    moment = tensor(np.ones(shape, "f4"))
    state = {"momentum": {"time": 7, "moment_1": moment, "moment_2": moment}}
    return {owner: {"V1": {"Rank2": state}}}


MODEL = {"fc": {"weight": param(np.ones((2, 3), "f4"), ONE), "bias": None}}
COMBINED = mpk({"model": MODEL, "optim": adam(), "scheduler": 0.5, "epoch": 4, "note": "hi"})


def test_a_half_record_is_widened_with_its_integers(runs):
    item = {"w": param(np.array([0.1, 2], "f2")), "order": param(np.array([-3, 9], "i2"), ONE)}
    make(runs, {"a.mpk": mpk(item, precision="Half"), "b.bpk": bpk({"w": np.ones(2, "f2")})})
    assert upgrade()[0].notices == []
    found = burnstore.load("new/a.bpk")
    assert (found["w"].dtype, found["order"].dtype) == ("f4", "i4")
    assert (found["w"][0], list(found["order"])) == (np.float16(0.1), [-3, 9])
    assert burnstore.load("new/b.bpk")["w"].dtype == "f2"  # a store loaded it so, and still does


@pytest.mark.parametrize("line", ["upgrade runs new", "convert runs --out-dir new --to bpk"])
def test_old_burnpacks_get_the_layout_of_the_newest_burn(runs, line):
    make(
        runs, {f"{v}.bpk": (FIXTURES / v / "mixed-full.bpk").read_bytes() for v in ("0.19", "0.20")}
    )
    assert command(line).exit_code == 0
    newest = bpk_header((FIXTURES / "0.22" / "mixed-full.bpk").read_bytes())["tensors"]
    for name in ("0.19.bpk", "0.20.bpk"):
        data = Path("new", name).read_bytes()
        found = bpk_header(data)["tensors"]
        assert found["mask"]["dtype"] == newest["mask"]["dtype"]
        assert (len(data) - max(each["data_offsets"][1] for each in found.values())) % 256 == 0


def test_a_burnpack_of_0_19_gets_its_tuples_indices_from_the_crate(runs):
    source = b"#[derive(Module)] struct Net<B: Backend> { pair: (Linear<B>, LayerNorm<B>) }"
    make(runs, crate("", source))
    arrays = burnstore.load(FIXTURES / "0.19" / "mixed-full.bpk", include="pair.*")
    burnstore.save(arrays, runs / "m.bpk", burn="0.19")
    upgrade()
    wanted = burnstore.load(FIXTURES / "0.22" / "mixed-full.bpk", include="pair.*")
    assert sorted(tensors_in("new/m.bpk")) == sorted(wanted) != sorted(arrays)


def test_each_bin_takes_the_names_of_its_own_crate(runs):
    make(runs, crate("a/") | crate("b/", rust("head")) | crate("c/train/", rust("last")))
    make(runs, {"c/Cargo.toml": b"[workspace]", "c/web/Cargo.toml": MANIFEST})
    make(runs, dict.fromkeys(["a/out/deep/m.bin", "b/m.bin", "c/web/m.bin"], BINCODE))
    assert not any(each.notices or each.error for each in upgrade())
    outputs = ["a/out/deep", "b", "c/web"]
    firsts = [tensors_in(f"new/{each}/m.bpk")[0] for each in outputs]
    assert firsts == ["fc.weight", "head.weight", "last.weight"]


@pytest.mark.parametrize("source", ["out/net.rs", "out/src/net.rs", "src/net.rs"])
def test_rust_without_a_manifest_serves_if_it_is_near(runs, source):
    make(runs, {source: rust(), "out/m.bin": BINCODE})
    upgrade()
    assert tensors_in("new/out/m.bpk") == ["fc.weight", "fc.bias"]


def test_a_learners_run_in_bincode_is_quiet_and_its_optimizer_gets_paths(runs):
    make(runs, crate() | {"run/valid/epoch-1/Loss.log": b"1"})
    for name, item in (("model", MODEL), ("optim", adam())):
        burnstore.convert(mpk(item), runs / f"run/checkpoint/{name}-1.bin", schema=runs)
    shutil.copy(FIXTURES / "0.20/scheduler-noam-full.bin", runs / "run/checkpoint/scheduler-1.bin")
    result = command("upgrade runs new")
    assert (result.exit_code, result.stderr) == (0, "")
    assert burnstore.inspect("new/run/checkpoint/optim-1.bpk").metadata["1"] == "fc.weight"


def test_the_crates_types_are_in_the_fingerprint_and_its_comments_are_not(runs):
    make(runs, crate() | {"a.bin": BINCODE, "b.mpk": NAMED})
    upgrade()
    make(runs, {"src/lib.rs": b"// new\n" + rust()})
    assert outcomes()["a.bpk"] == "done"
    make(runs, {"src/lib.rs": rust("head")})
    assert [outcomes()[name] for name in ("a.bpk", "b.bpk")] == ["converted", "done"]
    assert tensors_in("new/a.bpk")[0] == "head.weight"


def test_a_crate_that_has_moved_on_stops_only_a_bin_without_a_twin(runs):
    moved = b"#[derive(Module)] struct Net<B: Backend> { conv: Conv2d<B> }"
    make(runs, crate("", moved) | {"a.bin": BINCODE, "b.bin": BINCODE, "b.mpk": NAMED})
    found = {Path(each.source).name: each for each in upgrade()}
    assert "lib.rs" in found["a.bin"].error
    assert tensors_in("new/b.bin.bpk") == tensors_in("new/b.mpk.bpk") == ["fc.weight", "fc.bias"]


def test_the_answer_about_the_root_works_with_no_schema(runs):
    make(runs, crate("a/", rust() + rust("head", "Critic")) | crate("b/"))
    make(runs, {"a/m.bin": BINCODE, "b/m.bin": BINCODE})
    result = command("upgrade runs new")
    assert result.exit_code == 1 and "--root Critic" in result.stderr
    assert command("upgrade runs new --root Critic").exit_code == 0
    assert [tensors_in(f"new/{name}/m.bpk")[0] for name in "ab"] == ["head.weight", "fc.weight"]


def test_all_else_comes_along_unchanged_but_for_what_is_named(runs):
    kept = crate() | {
        ".cargo/config.toml": b"[build]",
        "data/target/0.txt": b"labels",
        "model.json": b"{}",
        "model.pt": next((FIXTURES / "torch").glob("*.pt")).read_bytes(),
        "model.safetensors": (FIXTURES / "0.21" / "mixed-full.safetensors").read_bytes(),
        "data.zip": b"PK\x03\x04 cut short",
        "data.csv": b"version https://git-lfs.github.com/spec/v1\n",
        "pkg/net.wasm": b"\0asm" + BINCODE,
    }
    make(runs, kept | {"model.mpk": NAMED, "target/debug/m.mpk": NAMED, ".git/HEAD": b"main"})
    result = command("upgrade runs new")
    assert result.exit_code == 0 and not result.stderr
    assert listed("new") == sorted([*kept, "model.bpk"])
    assert all(Path("new", name).read_bytes() == data for name, data in kept.items())
    assert "target: it is build output" in result.stdout and ".git: it belongs" in result.stdout


@needs_links
def test_links_stay_links_and_lead_to_the_outputs(runs, tmp_path):
    make(runs, {"run/model-2.mpk": NAMED, "config.json": b"{}"})
    make(tmp_path, {"elsewhere/m.mpk": weights(), "elsewhere/notes": b"x"})
    links = {"best.mpk": "run/model-2.mpk", "last": "run", "run/config.json": "../config.json"}
    links |= {"far.mpk": "../elsewhere/m.mpk", "notes": "../elsewhere/notes", "gone": "nothing"}
    for name, target in links.items():
        (runs / name).symlink_to(target)
    assert "failed" not in outcomes().values()
    assert set(outcomes().values()) == {"done"}
    assert {
        str(p.relative_to("new")): os.readlink(p) for p in Path("new").rglob("*") if p.is_symlink()
    } == {
        "best.bpk": "run/model-2.bpk",
        "last": "run",
        "run/config.json": "../config.json",
        "gone": "nothing",
        "notes": os.path.realpath("elsewhere/notes"),
    }
    assert tensors_in("new/far.bpk") == ["w"]
    assert command("diff runs new").exit_code == 0


def test_beside_the_originals_none_is_changed_and_a_clone_has_nothing_to_do(runs):
    old = (FIXTURES / "0.20" / "mixed-full.bpk").read_bytes()
    originals = {"a.mpk": NAMED, "old.bpk": old, "b.mpk": NAMED, "state.mpk": COMBINED}
    make(runs, originals)
    burnstore.convert(weights(), runs / "b.bpk")
    originals["b.bpk"] = (runs / "b.bpk").read_bytes()
    assert "failed" not in outcomes("runs", "runs", overwrite=True).values()
    assert all((runs / name).read_bytes() == data for name, data in originals.items())
    made = ["a.bpk", "b.mpk.bpk", "old.burn-0.22.bpk", "state.bpk"]
    made += [f"state.{part}.bpk" for part in ("model", "optim", "scheduler")]
    assert listed(runs) == sorted([*originals, *made])
    shutil.copytree(runs, "clone", copy_function=shutil.copy, ignore=lambda *_: [JOURNAL])
    for folder in ("runs", "clone"):
        assert set(outcomes(folder, folder).values()) == {"done"}
        assert listed(folder) == listed(runs)
    assert command("diff clone clone").exit_code == 0
    os.remove("clone/a.bpk")
    assert "a.mpk" in command("diff clone clone").stdout


def test_what_an_earlier_batch_made_comes_along_unless_it_is_made_again(runs):
    make(runs, {"m.mpk": NAMED})
    command("convert runs --out-dir runs --to safetensors")
    upgrade("runs", "runs")
    upgrade()
    assert listed("new") == ["m.bpk", "m.safetensors"]
    assert command("diff runs new").exit_code == 0


def test_a_combined_record_gives_a_file_for_each_part(runs):
    make(runs, {"state.mpk": COMBINED, "pair.mpk": mpk([MODEL, adam()])})
    assert set(outcomes().values()) == {"converted"} and set(outcomes().values()) == {"done"}
    for model, optimizer in (("state.model", "state.optim"), ("pair.0", "pair.1")):
        assert tensors_in(f"new/{model}.bpk") == ["fc.weight"]
        header = bpk_header(Path(f"new/{optimizer}.bpk").read_bytes())
        ids = {name: each["param_id"] for name, each in header["tensors"].items()}
        assert ids == {"1.momentum.moment_1": 1, "1.momentum.moment_2": 1}
        assert header["metadata"]["1"] == "fc.weight"
    assert burnstore.inspect("new/state.scheduler.bpk").scalars == {"0.previous_lr": 0.5}
    rest = burnstore.inspect("new/state.bpk")
    assert (rest.scalars, rest.metadata["note"]) == ({"epoch": 4}, "hi")
    assert command("diff runs new").exit_code == 0
    os.remove("new/state.optim.bpk")
    assert "state.optim.bpk" in command("diff runs new").stdout


def test_a_combined_record_in_bincode_is_split_by_its_crate(runs):
    source = rust() + (
        b"#[derive(Record)] struct State<B: Backend> { model: NetRecord<B>, epoch: usize,"
        b" optim: HashMap<ParamId, AdaptorRecord<Adam, B>> }"
    )
    make(runs, crate("", source))
    named = mpk({"model": MODEL, "epoch": 4, "optim": adam()})
    burnstore.convert(named, runs / "state.bin", schema=runs, root="State")
    assert [each.error for each in upgrade() if each.error] == []
    assert tensors_in("new/state.model.bpk") == ["fc.weight"]
    assert burnstore.inspect("new/state.optim.bpk").metadata["1"] == "fc.weight"


def test_one_part_is_picked_by_its_key(runs):
    make(runs, {"state.mpk": COMBINED})
    result = command("convert runs/state.mpk optim.bpk")
    assert result.exit_code == 1 and "--key optim" in result.stderr
    result = command("convert runs/state.mpk optim.bpk --key optim")
    assert (result.exit_code, result.stderr) == (0, "")
    assert burnstore.inspect("optim.bpk").kind == "optimizer"
    assert list(burnstore.load(COMBINED, key="model")) == ["fc.weight"]
    with pytest.raises(burnstore.OptionError, match="one of model, optim"):
        burnstore.load(COMBINED, key="net")


@pytest.mark.parametrize("inner", [BINCODE, NAMED, bpk({"w": np.ones(2, "f4")})], ids=range(3))
@pytest.mark.parametrize("name", ["policy.bin", "policy.dat"])
def test_a_record_behind_a_header_fails_and_is_not_copied(runs, name, inner):
    make(runs, {name: b"OURS" + bytes(9000) + inner, "run.log": b"burn_core::record::file NRUB"})
    failed, _ = upgrade()
    assert "byte 9,004" in failed.error and listed("new") == ["run.log"]


@pytest.mark.parametrize(
    "state, told",
    [
        (adam(owner="0800000000000"), "shares no parameter id with model-4.mpk"),
        (adam(shape=(2, 5)), "fc.weight is [2, 3], its state [2, 5]"),
        (adam() | adam(owner="0800000000000"), "no parameter has the id 2"),
    ],
)
def test_an_optimizer_that_is_not_its_models_is_asked_about(runs, state, told):
    make(runs, {"checkpoint/model-4.mpk": mpk(MODEL), "checkpoint/optim-4.mpk": mpk(state)})
    result = command("upgrade runs new")
    assert result.exit_code == 1 and told in result.stderr
    assert listed("new") == ["checkpoint/model-4.bpk"]
    answer = result.stderr.partition("answer: ")[2].splitlines()[0]
    assert command(f"upgrade runs new {answer}").exit_code == 0


@pytest.mark.parametrize(
    "valid, told", [((1, 2, 3), ""), ((1, 3, 4), "subtract 1"), ((1, 3), "Restore")]
)
def test_a_gap_in_the_validation_logs_is_named(runs, valid, told):
    make(runs, {f"valid/epoch-{n}/Loss.log": b"1" for n in valid})
    make(runs, {f"train/epoch-{n}/Loss.log": b"1" for n in (1, 2, 3)})
    make(runs, {"checkpoint/model-3.mpk": NAMED})
    notices = command("upgrade runs new").stderr
    assert ("valid/epoch-2" in notices) == bool(told) and told in notices


def test_a_question_that_each_epoch_raises_does_not_fill_the_screen(runs):
    for epoch in range(20):
        make(runs, {f"model-{epoch}.mpk": NAMED, f"optim-{epoch}.mpk": mpk(adam())})
    result = command("upgrade runs new")
    assert len(result.output.splitlines()) < 20 and "optim-{0..19}.mpk" in result.stdout


def test_the_last_screen_folds_epochs_and_names_the_rust_to_edit(runs):
    source = b"""use burn::record::CompactRecorder;
// CompactRecorder was here
static WEIGHTS: &[u8] = include_bytes!("../model-9.mpk");
struct AudioRecorder;
"""
    make(runs, crate("a/", source) | crate("b/", b'const OTHER: &str = "model-9.mpk";'))
    make(runs, {f"a/model-{epoch}.mpk": NAMED for epoch in range(8, 12)})
    assert "4 to convert, 4 to copy" in command("upgrade runs new --dry-run").stdout
    assert not os.path.exists("new")
    screen = command("upgrade runs new").stdout
    assert "model-{8..11}.mpk -> .bpk" in screen and "is now model-9.bpk" in screen
    assert [line.split(":")[1] for line in screen.splitlines() if "lib.rs" in line] == ["1", "3"]
    assert sum(len(each.notices) for each in upgrade()) == 2


def test_projects_in_a_bucket(s3):
    url, files = s3.new_bucket(), crate("a/") | {"a/m.bin": BINCODE, "a/state.mpk": COMBINED}
    files |= {"a/target/big": b"x", "a/.cargo/config.toml": b""}
    s3.client.pipe({f"{url}/old/{name}": data for name, data in files.items()})
    places, options = (f"{url}/old", f"{url}/new"), {"storage_options": s3.options}
    assert set(outcomes(*places, **options).values()) == {"converted", "copied"}
    assert set(outcomes(*places, **options).values()) == {"done"}
    assert list(burnstore.load(f"{url}/new/a/m.bpk", **options)) == ["fc.weight", "fc.bias"]
    assert len(burnstore.inventory(places[1], **options)) == 5
    assert burnstore.diff(*places, **options).same


def test_workers_in_other_processes_find_crates_and_hand_back_parts(runs):
    make(runs, crate() | {"m.bin": BINCODE, "state.mpk": COMBINED})
    found = burnstore.upgrade("runs", "new", jobs=2, sync=False)
    assert [each.status for each in found].count("converted") == 5
    assert tensors_in("new/m.bpk") == ["fc.weight", "fc.bias"]


@pytest.mark.parametrize("options", [{}, {"burn": "0.21"}])
def test_an_upgrade_lowers_no_release(runs, options):
    later = bpk({"w": np.ones(2, "f4")}, {"producer": "burn", "version": "0.23.0-pre.1"})
    make(runs, {"later.bpk": later, "old.mpk": weights()})
    kept, moved = upgrade(**options)
    assert bpk_header(Path("new/later.bpk").read_bytes())["metadata"]["version"].startswith("0.23")
    assert "stays at Burn 0.23" in kept.notices[0] and not moved.notices
    assert outcomes("runs", "runs", **options) == {"later.bpk": "done", "old.bpk": "converted"}
    assert (runs / "later.bpk").read_bytes() == later


def test_a_plain_batch_lowers_a_release_only_if_asked(runs):
    later = bpk({"w": np.ones(2, "f4")}, {"producer": "burn", "version": "0.23.0-pre.1"})
    make(runs, {"later.bpk": later})
    for burn, expected in ((None, "0.23"), ("0.22", "0.22")):
        reports(burn=burn)
        header = bpk_header(Path("out/later.bpk").read_bytes())
        assert header["metadata"]["version"].startswith(expected)
