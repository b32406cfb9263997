"""Folders as training leaves them: the checkpoints of a run differ only in their values."""

import numpy as np
from support import mpk, param, tensor

from burnstore.core.ids import id_text


def _shapes(run):
    """Returns the shapes of a model of 58 to 800 kB, by layer."""
    width = 42 + 3 * run
    return {f"fc{layer}": {"weight": (width, width), "bias": (width,)} for layer in range(8)}


def _model(run, random):
    numbers = iter(range(1000 * run + 1, 1000 * run + 1000))
    return {
        layer: {
            name: param(random.random(shape, "f4"), id_text(next(numbers)))
            for name, shape in fields.items()
        }
        for layer, fields in _shapes(run).items()
    }


def _adam(model, epoch, random):
    def state(shape):
        moments = {f"moment_{n}": tensor(random.random(shape, "f4")) for n in (1, 2)}
        momentum = {"time": 100 * epoch, **moments, "max_moment_2": None}
        return {"V1": {f"Rank{len(shape)}": {"momentum": momentum}}}

    parameters = (each for layer in model.values() for each in layer.values())
    return {each["id"]: state(each["param"]["shape"]) for each in parameters}


def _put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def write_checkpoints(folder, runs=40, each=50):
    random = np.random.default_rng(0)
    for run in range(runs):
        for step in range(each):
            _put(folder / f"run{run}/model-{step}.mpk", mpk(_model(run % 40, random)))
    return folder


def write_learners(folder, runs=30):
    """Each has the three checkpoints of two epochs, and 42 logs."""
    random = np.random.default_rng(0)
    for run in range(runs):
        home = folder / f"run{run}"
        for epoch in (6, 7):
            model = _model(run % 30, random)
            items = {"model": model, "optim": _adam(model, epoch, random), "scheduler": 0.001}
            for name, item in items.items():
                _put(home / f"checkpoint/{name}-{epoch}.mpk", mpk(item))
        for epoch in range(1, 8):
            for split in ("train", "valid"):
                for metric in ("Loss", "Accuracy", "Learning_Rate"):
                    _put(home / f"{split}/epoch-{epoch}/{metric}.log", b"0.5,32\n" * 50)
    return folder
