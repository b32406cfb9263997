"""Optimizer and scheduler state. The keys and tags expected are those of Burn 0.22's source."""

import struct
import uuid

import cbor2
import msgpack
import numpy as np
import pytest
from fuzz.builders import bin_with
from support import (
    CORPUS,
    ROOT,
    asks,
    bpk,
    bpk_header,
    mpk,
    needs_shared,
    param,
    raw_bpk,
    run_cli,
    tensor,
)

import burnstore

FIXTURES = ROOT / "tests" / "fixtures"
# Burn's base32 of the little-endian u64s 1 and 2.
IDS = {"0400000000000": 1, "0800000000000": 2}
WEIGHT, BIAS = np.ones((2, 3), "f4"), np.ones(3, "f4")


def model(ids=tuple(IDS), version="0.21.0"):
    layer = {"weight": param(WEIGHT, ids[0]), "bias": param(BIAS, ids[1])}
    return mpk({"head": layer}, version=version)


def adam(ids=tuple(IDS), version="0.21.0", scale=1e-9):
    def state(like):
        moments = {"time": 7, "moment_1": tensor(like / 3), "moment_2": tensor(like * scale)}
        if version >= "0.21":
            moments["max_moment_2"] = None
        return {"V1": {f"Rank{like.ndim}": {"momentum": moments}}}

    return mpk({ids[0]: state(WEIGHT), ids[1]: state(BIAS)}, version=version)


def scheduler(item, version="0.21.0"):
    return mpk(item, version=version, precision="Double")


def scheduler_pack(**scalars):
    return raw_bpk({"tensors": {}, "scalars": scalars}, b"")


def converted(tmp_path, source, name="out.bpk", **options):
    report = burnstore.convert(source, tmp_path / name, verify=True, overwrite=True, **options)
    return (tmp_path / name).read_bytes(), " ".join(report.notices)


@pytest.fixture
def run(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "model-3.mpk").write_bytes(model())
    (folder / "optim-3.mpk").write_bytes(adam())
    (folder / "scheduler-3.mpk").write_bytes(scheduler(9))
    return folder


def batch(run, **options):
    reports = burnstore.convert_many(run, run.parent / "out", to="bpk", sync=False, **options)
    assert [each.error for each in reports] == [None] * len(reports)
    return {path.stem: bpk_header(path.read_bytes()) for path in run.parent.glob("out/*.bpk")}


def test_an_optimizer_gets_ids_ranks_and_paths(run, tmp_path):
    data, notices = converted(tmp_path, run / "optim-3.mpk")
    header = bpk_header(data)
    assert {name: each["param_id"] for name, each in header["tensors"].items()} == {
        f"{owner}.momentum.moment_{n}": owner for owner in (1, 2) for n in (1, 2)
    }
    assert header["scalars"] == {
        "1.__rank": {"UInt": 2},
        "1.momentum.time": {"UInt": 7},
        "2.__rank": {"UInt": 1},
        "2.momentum.time": {"UInt": 7},
    }
    assert header["metadata"] == {"1": "head.weight", "2": "head.bias"}
    assert not notices


@pytest.mark.parametrize("ending", ["mpk", "bin", "json.gz"])
@pytest.mark.parametrize(
    "name", ["adam", "amsgrad", "adamw", "sgd", "plainsgd", "adagrad", "rmsprop", "adan", "muon"]
)
def test_an_optimizer_becomes_what_burn_0_22_writes(tmp_path, name, ending):
    """Both releases took the same two steps with the same model."""
    theirs = FIXTURES / "0.22" / f"optimizer-{name}-full.bpk"
    data, _ = converted(tmp_path, FIXTURES / "0.21" / f"optimizer-{name}-full.{ending}")
    ours, expected = bpk_header(data), bpk_header(theirs.read_bytes())
    assert ours["scalars"] == expected["scalars"]
    for key in ("dtype", "shape", "param_id"):
        described = [{n: t[key] for n, t in h["tensors"].items()} for h in (ours, expected)]
        assert described[0] == described[1]
    values = burnstore.load(theirs)
    for field, array in burnstore.load(data).items():
        np.testing.assert_allclose(array, values[field], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("ending", ["mpk", "bin"])
@pytest.mark.parametrize(
    "kind", ["constant", "linear", "cosine", "exponential", "noam", "step", "composed"]
)
def test_a_scheduler_becomes_what_the_other_release_writes(tmp_path, kind, ending):
    record = FIXTURES / "0.21" / f"scheduler-{kind}-full.{ending}"
    pack = FIXTURES / "0.22" / f"scheduler-{kind}-full.bpk"
    assert converted(tmp_path, record, lr_schedule=kind)[0] == pack.read_bytes()
    back, _ = converted(tmp_path, pack, f"out.{ending}")
    after_envelope = [data.rpartition(b"Settings")[2] for data in (back, record.read_bytes())]
    assert after_envelope[0] == after_envelope[1]


def test_uuid_ids_agree_with_the_model(run):
    ids = [str(uuid.UUID(int=n)) for n in (5 << 100, 6 << 90)]
    (run / "model-3.mpk").write_bytes(model(ids, "0.14.0"))
    (run / "optim-3.mpk").write_bytes(adam(ids, "0.14.0"))
    headers = batch(run)
    tensors = headers["model-3"]["tensors"]
    assert headers["optim-3"]["metadata"] == {str(t["param_id"]): n for n, t in tensors.items()}


def test_the_model_is_found_by_its_ids_whatever_its_name(run, tmp_path):
    (run / "model-3.mpk").rename(run / "weights.mpk")
    (run / "model-3.mpk").write_bytes(model(("0c00000000000", "0g00000000000")))
    assert bpk_header(converted(tmp_path, run / "optim-3.mpk")[0])["metadata"]["2"] == "head.bias"


def test_without_a_model_paths_are_left_out_until_it_comes(run):
    (run / "model-3.mpk").write_bytes(model()[:-40])
    [_, report, _] = burnstore.convert_many(run, run.parent / "out", to="bpk")
    assert report.status == "converted" and "model-3.mpk was not usable" in report.notices[0]
    (run / "model-3.mpk").write_bytes(model())
    assert batch(run)["optim-3"]["metadata"] == {"1": "head.weight", "2": "head.bias"}


def test_a_batch_applies_the_models_options_to_the_model_alone(run):
    headers = batch(run, dtype="f16", rename=("head|momentum", "tail"), include="head.*")
    assert {each["dtype"] for each in headers["model-3"]["tensors"].values()} == {"F16"}
    assert {each["dtype"] for each in headers["optim-3"]["tensors"].values()} == {"F32"}
    assert "1.momentum.moment_1" in headers["optim-3"]["tensors"]
    assert headers["optim-3"]["metadata"] == {"1": "tail.weight", "2": "tail.bias"}
    assert headers["scheduler-3"]["scalars"]


def test_a_checkpoint_serves_as_the_schema_of_a_run(run):
    assert batch(run, schema=run / "model-3.mpk").keys() == {"model-3", "optim-3", "scheduler-3"}
    again = burnstore.convert_many(run, run.parent / "out", to="bpk", schema=run / "model-3.mpk")
    assert {each.status for each in again} == {"done"}


def test_only_optimizer_dtype_narrows_state_in_a_batch(run):
    headers = batch(run, optimizer_dtype="bf16")
    assert {each["dtype"] for each in headers["optim-3"]["tensors"].values()} == {"BF16"}
    assert {each["dtype"] for each in headers["model-3"]["tensors"].values()} == {"F32"}


def test_a_renaming_batch_renames_the_paths_in_a_burnpack(run, tmp_path):
    batch(run)
    burnstore.convert_many(tmp_path / "out", tmp_path / "again", to="bpk", rename=("head", "top"))
    paths = bpk_header((tmp_path / "again" / "optim-3.bpk").read_bytes())["metadata"]
    assert paths == {"1": "top.weight", "2": "top.bias"}


def test_lbfgs_state_is_optimizer_state_too(run, tmp_path):
    item = {"history_s": [tensor(BIAS)], "history_y": [], "d": None, "t": None, "g_iter": 4}
    (run / "lbfgs.mpk").write_bytes(mpk(item))
    header = batch(run, dtype="f16")["lbfgs"]
    assert header["tensors"]["history_s.0"]["dtype"] == "F32"
    counts = {"g_iter": 4, "history_s.len": 1, "history_y.len": 0}
    assert header["scalars"] == {name: {"UInt": count} for name, count in counts.items()}
    with pytest.raises(burnstore.BurnstoreError, match="no record can hold"):
        converted(tmp_path, tmp_path / "out" / "lbfgs.bpk", "back.mpk")


def test_a_list_in_a_custom_state_gets_its_length(tmp_path):
    item = {"0400000000000": {"V1": {"Rank1": {"history": [tensor(BIAS)] * 2}}}}
    data, notices = converted(tmp_path, mpk(item))
    assert bpk_header(data)["scalars"]["1.history.len"] == {"UInt": 2}
    assert "Burn's own optimizers" in notices


@pytest.mark.parametrize(
    ("item", "version", "kind", "expected"),
    [
        (None, "0.21.0", None, {}),
        (9, "0.21.0", "linear", {"0.remaining_iters": {"UInt": 9}}),
        (2**64 - 1, "0.21.0", "cosine", {"0.current_iter": {"UInt": 2**64 - 1}}),
        (9, "0.21.0", "Cosine", {"0.current_iter": {"UInt": 9}}),
        (9, "0.21.0", "noam", {"0.step": {"Float": 9.0}}),
        (9, "0.21.0", "step", {"0.iter_idx": {"Int": 9}}),
        (-1, "0.21.0", None, {"0.iter_idx": {"Int": -1}}),
        (0.013, "0.21.0", None, {"0.previous_lr": {"Float": 0.013}}),
        (9, "0.14.0", None, {"0.step": {"Float": 9.0}}),
        ([0.013, 0.9], "0.14.0", None, {"0.previous_lr": {"Float": 0.013}}),
        ([0.1, -0.01, 9], "0.14.0", None, {"0.remaining_iters": {"UInt": 9}}),
        ([0.1, 0.0, 0.2, 50, 9], "0.13.2", None, {"0.current_iter": {"UInt": 9}}),
        (
            {"schedulers": [{"Noam": 3}, {"Linear": 4}]},
            "0.21.0",
            None,
            {"0.0.step": {"Float": 3.0}, "0.1.remaining_iters": {"UInt": 4}},
        ),
    ],
)
def test_scheduler_keys(tmp_path, item, version, kind, expected):
    header = bpk_header(converted(tmp_path, scheduler(item, version), lr_schedule=kind)[0])
    assert header["tensors"] == {} and "metadata" not in header
    assert cbor2.dumps(header.get("scalars", {})) == cbor2.dumps(expected)


def test_a_bare_counter_is_written_for_every_scheduler(tmp_path):
    data, notices = converted(tmp_path, scheduler(9))
    keys = {"0.remaining_iters", "0.current_iter", "0.step", "0.iter_idx"}
    assert bpk_header(data)["scalars"].keys() == keys and not notices
    (tmp_path / "scheduler.mpk").write_bytes(scheduler(9))
    converted(tmp_path, scheduler(9), lr_schedule="noam")
    assert run_cli("diff", tmp_path / "scheduler.mpk", tmp_path / "out.bpk").returncode == 0


def test_a_contradicted_schedule_is_refused_alone_and_unused_in_a_batch(run, tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match="exponential"):
        converted(tmp_path, scheduler(0.5), lr_schedule="linear")
    with pytest.raises(burnstore.BurnstoreError, match="not a valid value of lr_schedule="):
        converted(tmp_path, scheduler(9), lr_schedule="cyclic")
    (run / "scheduler-4.mpk").write_bytes(scheduler(0.5))
    headers = batch(run, lr_schedule="linear")
    assert list(headers["scheduler-3"]["scalars"]) == ["0.remaining_iters"]
    assert list(headers["scheduler-4"]["scalars"]) == ["0.previous_lr"]


def test_bincode_spells_a_step_counter_in_zigzag(tmp_path):
    with pytest.raises(burnstore.BurnstoreError, match="lr_schedule="):
        converted(tmp_path, scheduler(9), "out.bin")
    data, _ = converted(tmp_path, scheduler(9), "out.bin", lr_schedule="step")
    assert data[-1] == 18
    scalars = bpk_header(converted(tmp_path, data, accept="scheduler")[0])["scalars"]
    assert (scalars["0.iter_idx"], scalars["0.current_iter"]) == ({"Int": 9}, {"UInt": 18})
    back, _ = converted(tmp_path, data, "out.mpk", lr_schedule="step")
    assert msgpack.unpackb(back)["item"] == 9
    assert converted(tmp_path, scheduler(0.25), "out.bin")[0].endswith(struct.pack("<d", 0.25))


@pytest.mark.parametrize(("step", "zigzag"), [(-1, b"\x01"), (0, b"\0"), (5, b"\x0a")])
def test_a_step_counter_that_a_schema_types_is_decoded_once(tmp_path, step, zigzag):
    (source := tmp_path / "lib.rs").write_text("")
    data, typed = bin_with(zigzag), {"schema": source, "root": "i32"}
    assert converted(tmp_path, data, "out.bin", **typed)[0] == data
    assert msgpack.unpackb(converted(tmp_path, data, "out.mpk", **typed)[0])["item"] == step
    scalars = bpk_header(converted(tmp_path, data, **typed)[0])["scalars"]
    assert scalars == {"0.iter_idx": {"Int": step}}


def test_a_scheduler_as_the_schema_of_bincode_does_not_lose_the_counter(tmp_path):
    with asks("--accept scheduler"):
        converted(tmp_path, bin_with(b"\x0a"), schema=scheduler(3))
    pack, _ = converted(tmp_path, bin_with(b"\x0a"), schema=scheduler(3), accept="scheduler")
    assert bpk_header(pack)["scalars"]["0.remaining_iters"] == {"UInt": 10}


def test_state_survives_safetensors(run, tmp_path):
    for name in ("optim-3.mpk", "scheduler-3.mpk"):
        between, _ = converted(tmp_path, run / name, "out.safetensors")
        direct, indirect = (bpk_header(converted(tmp_path, s)[0]) for s in (run / name, between))
        assert (indirect["scalars"], indirect["tensors"]) == (direct["scalars"], direct["tensors"])


@pytest.mark.parametrize("version", ["0.21.0", "0.20.1"])
def test_an_optimizer_burnpack_is_rebuilt_as_a_record(run, tmp_path, version):
    pack, _ = converted(tmp_path, run / "optim-3.mpk")
    back, notices = converted(tmp_path, pack, "out.mpk", burn=version)
    assert msgpack.unpackb(back)["item"] == msgpack.unpackb(adam(version=version))["item"]
    assert not notices


def test_a_tuple_becomes_a_later_releases_counter(tmp_path):
    old = scheduler([0.1, -0.01, 9], "0.14.0")
    assert msgpack.unpackb(converted(tmp_path, old, "out.mpk", burn="0.21")[0])["item"] == 9
    assert converted(tmp_path, old, "out.mpk")[0] == old


LION = raw_bpk(
    {
        "tensors": {
            "1.momentum": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4], "param_id": 1}
        },
        "scalars": {"1.__rank": {"UInt": 1}},
    },
    bytes(4),
)
ONE = {"UInt": 1}


@pytest.mark.parametrize(
    ("source", "name", "burn", "cause"),
    [
        (LION, "out.mpk", None, "no record can hold"),
        (scheduler_pack(**{"0.step": ONE, "1.step": ONE}), "out.mpk", None, "no record can hold"),
        (scheduler_pack(**{"0.step": ONE, "0.0.step": ONE}), "out.mpk", None, "no record can hold"),
        (scheduler_pack(**{"0.1.current_iter": ONE}), "out.mpk", None, "no record can hold"),
        (scheduler_pack(**{"0.current_iter": ONE}), "out.mpk", "0.14", '"0.15" or later'),
        (scheduler({"schedulers": [{"Noam": 3}]}), "out.mpk", "0.18", '"0.19" or later'),
        (scheduler({"schedulers": [{"Mine": 3}]}), "out.bpk", None, "not the state of a scheduler"),
        (adam(), "out.bpk", "0.21", "resumes from records"),
    ],
    ids=range(8),
)
def test_state_that_the_target_cannot_hold_is_refused(tmp_path, source, name, burn, cause):
    with pytest.raises(burnstore.BurnstoreError, match=cause):
        converted(tmp_path, source, name, burn=burn)
    assert not list(tmp_path.iterdir())


@needs_shared
def test_a_public_run(tmp_path):
    header = bpk_header(converted(tmp_path, CORPUS / "guide-0.16-optim.mpk.gz")[0])
    with burnstore.open(CORPUS / "guide-0.16-half.mpk.gz") as weights:
        assert header["metadata"] == {str(t.param_id): name for name, t in weights.items()}
    constant, _ = converted(tmp_path, CORPUS / "guide-0.16-scheduler.mpk.gz")
    assert bpk_header(constant) == {"tensors": {}}


@pytest.mark.parametrize("to", ["mpk", "bin", "json"])
def test_state_whose_rank_is_not_that_of_its_tensors_makes_no_record(tmp_path, to):
    moments = {f"1.momentum.moment_{n}": np.ones((3, 4), "f4") for n in (1, 2)}
    data = bpk(moments, scalars={"1.__rank": {"UInt": 1}, "1.momentum.time": {"UInt": 2}})
    with pytest.raises(burnstore.FormatError, match=r"of rank 1 has the shape \[3, 4\]"):
        burnstore.convert(data, tmp_path / f"optim.{to}")
