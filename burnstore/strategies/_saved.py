"""Files on disk, each with what a reader must do with it beside it."""

import os
from hashlib import sha256
from pathlib import Path

from ..core.errors import FormatError, OptionError, access_error
from ..locations import locate
from ._expected import Expected

_BESIDE = ".expected.json"


def expected_path(path: Path) -> Path:
    return path.with_name(path.name + _BESIDE)


def save_case(folder: Path, word: str, data: bytes, expected: Expected) -> Path:
    """Saves a file under a name that its bytes decide, so that it replaces only itself."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise access_error(error, str(folder), "create the folder") from None
    path = folder / f"{word}-{sha256(data).hexdigest()[:12]}.{expected.format}"
    locate(path).write_bytes(data, overwrite=True, sync=False)
    locate(expected_path(path)).write_bytes(expected.to_json(), overwrite=True, sync=False)
    return path


def saved_paths(given: str | os.PathLike[str]) -> list[Path]:
    """The saved file, or all those in a folder."""
    if not (path := Path(given)).is_dir():
        return [Path(str(path).removesuffix(_BESIDE))]
    if not (found := sorted(path.glob(f"*{_BESIDE}"))):
        raise OptionError(
            f"no file here has a {_BESIDE} beside it",
            path=str(path),
            hint="Name a saved failure, or the folder of a corpus",
        )
    return [Path(str(each).removesuffix(_BESIDE)) for each in found]


def load_case(path: Path) -> tuple[bytes, Expected]:
    try:
        data, text = path.read_bytes(), expected_path(path).read_bytes()
    except OSError as error:
        raise access_error(error, str(error.filename), "read") from None
    try:
        return data, Expected.from_json(text)
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"this is not an expected result as the fuzzer saves it ({error})",
            path=str(expected_path(path)),
            hint="Run the fuzzer again with the same seed",
        ) from None
