"""`hf://`, against a cache in huggingface_hub's layout, with the hub out of reach."""

import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from support import assert_same

import burnstore
from burnstore.core.errors import OptionError

FIRST, SECOND = "a" * 40, "b" * 40
WEIGHTS = {FIRST: {"w": np.zeros(2, "f4")}, SECOND: {"w": np.ones(2, "f4")}}


@pytest.fixture
def model(tmp_path, web, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    # Downloads go by this template, which was made from the endpoint on import.
    template = web.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", web.url)
    web.fault = lambda number: 501
    folder = tmp_path / "models--owner--name"
    (folder / "refs").mkdir(parents=True)
    for commit, branch in ((FIRST, "main"), (SECOND, "next")):
        (folder / "refs" / branch).write_text(commit)
        (inner := folder / "snapshots" / commit / "text").mkdir(parents=True)
        for each in (inner, inner.parent):
            safetensors.numpy.save_file(WEIGHTS[commit], each / "model.safetensors")
    return folder


@pytest.fixture
def hub(web):
    return {"storage_options": {"hf": {"endpoint": web.url, "token": "hf_hush"}}}


@pytest.mark.parametrize("path", ["", "/", "/text", "/text/model.safetensors"])
def test_a_revision_a_folder_and_a_file(model, hub, path):
    assert_same(burnstore.load(f"hf://owner/name{path}", **hub), WEIGHTS[FIRST])
    assert_same(burnstore.load(f"hf://owner/name@next{path}", **hub), WEIGHTS[SECOND])


def test_a_copy_stays_with_the_commit_that_was_opened(model, hub):
    with burnstore.open("hf://owner/name", **hub) as checkpoint:
        sent = pickle.dumps(checkpoint)
    (model / "refs" / "main").write_text(SECOND)
    with pickle.loads(sent) as copy:
        assert_same({"w": copy["w"].numpy()}, WEIGHTS[FIRST])


def test_what_is_not_there(model, hub, web):
    with pytest.raises(FileNotFoundError, match="has these files: .*model.safetensors"):
        burnstore.load("hf://owner/name/other.bin", **hub)
    with pytest.raises(OptionError, match="hf://owner/name"):
        burnstore.load("hf://gpt2", **hub)
    web.fault = lambda number: 401
    with pytest.raises(OSError, match="^hf://owner/private: .*hf auth login"):
        burnstore.load("hf://owner/private", **hub)


def test_the_revision_of_a_pull_request(model, hub):
    (model / "refs" / "refs" / "pr").mkdir(parents=True)
    (model / "refs" / "refs" / "pr" / "1").write_text(SECOND)
    for revision in ("refs/pr/1", "refs%2Fpr%2F1"):
        assert_same(burnstore.load(f"hf://owner/name@{revision}/text", **hub), WEIGHTS[SECOND])


def test_a_pickle_has_no_token(model, hub):
    with burnstore.open("hf://owner/name", **hub) as checkpoint:
        assert b"hush" not in pickle.dumps(checkpoint)


def test_a_batch_takes_the_cache_for_the_whole_model_only_if_told(model, hub, monkeypatch):
    def convert():
        return burnstore.convert_many("hf://owner/name", "memory://hub", to="bpk", **hub)

    (report,) = convert()
    assert "HF_HUB_OFFLINE=1" in report.error
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert [each.status for each in convert()] == ["converted"] * 2


def test_a_download_brings_the_config_that_a_later_run_without_the_hub_needs(model, hub, web):
    files = {"model.safetensors": safetensors.numpy.save(WEIGHTS[SECOND]), "config.json": b"{}"}
    siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
    facts = {"id": "owner/new", "sha": SECOND, "siblings": siblings}
    web.files |= {f"owner/new/resolve/{SECOND}/{name}": data for name, data in files.items()}
    web.files["api/models/owner/new"] = json.dumps(facts).encode()
    web.fault, web.headers = lambda number: None, {"X-Repo-Commit": SECOND}
    assert_same(burnstore.load("hf://owner/new/model.safetensors", **hub), WEIGHTS[SECOND])
    snapshot = model.with_name("models--owner--new") / "snapshots" / SECOND
    assert sorted(each.name for each in snapshot.iterdir()) == sorted(files)
