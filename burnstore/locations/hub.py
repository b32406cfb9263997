"""`hf://owner/name[@revision][/path]`: a model on the Hugging Face hub, through its usual cache."""

import errno
import io
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..core.errors import BurnstoreError, OptionError, access_error, listing
from ..streams.sources import FileSource, Source
from .base import FOLDER, Status
from .failures import explain, http_status
from .remote import RemoteAddress
from .secrets import public_options, without_secrets
from .services import stamp_of

_HIDDEN = "Check the name. For a private or gated model, accept its terms and run `hf auth login`"


class _Commit(NamedTuple):
    sha: str
    files: dict[str, Status]
    outage: BurnstoreError | None = None
    """Why the hub was not reached, if `files` are only those that the cache happens to hold."""


class Hub(RemoteAddress):
    """Downloads only the files that are opened, all of the commit that was current at first."""

    is_read_only = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.name = without_secrets(url).rstrip("/")
        self._options = dict(options.get("hf", {}))
        if str(options.get("token")).startswith("hf_"):  # any other is meant for another store
            self._options.setdefault("token", options["token"])
        with self._explaining():
            from huggingface_hub import parse_hf_uri

            try:
                parts = parse_hf_uri(self.name)
            except ValueError:
                parts = None
        if parts is None or parts.is_bucket:
            raise OptionError(
                "this URL does not name a model", path=self.name, hint="Write hf://owner/name"
            )
        self._repository = {"repo_id": parts.id, "repo_type": parts.type}
        self._revision = parts.revision
        self._path: str = parts.path_in_repo
        self._commits: list[_Commit] = []
        """Empty until it is needed, and shared with the places that are reached from this one."""

    def _state_without_secrets(self) -> dict[str, object]:
        return {"_options": public_options(self._options)}

    @property
    def globbable(self) -> str:
        return self._path

    def _at(self, path: str) -> Self:
        other = self._copy()
        other._path = path
        other.name = f"{self.name.removesuffix(self._path).rstrip('/')}/{path}".rstrip("/")
        return other

    def child(self, name: str) -> Self:
        return self._at(posixpath.join(self._path, name))

    def parent(self) -> Self:
        return self._at(posixpath.dirname(self._path))

    def children(self) -> list[Self]:
        if outage := self._commit().outage:  # a batch would leave the other files out
            outage.hint = "Try again, or set HF_HUB_OFFLINE=1 to take only what is in the cache"
            raise outage
        return super().children()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BurnstoreError:
            raise
        except Exception as error:
            result = explain(error, self.name, self.name, self._options, "read")
            if http_status(error) in (401, 403, 404):
                result.hint = _HIDDEN
            raise result from None

    def _commit(self) -> _Commit:
        if not self._commits:
            with self._explaining():
                self._commits.append(self._find_commit())
        return self._commits[0]

    def _find_commit(self) -> _Commit:
        import huggingface_hub as hub

        api = hub.HfApi(self._options.get("endpoint"), self._options.get("token"))
        asked: dict[str, Any] = {**self._repository, "revision": self._revision}
        try:
            info = api.repo_info(**asked, files_metadata=True)
        except Exception as error:
            if http_status(error) in (401, 403, 404):
                raise
            try:  # the hub is out of reach, so what was downloaded before must do
                where = self._options.get("cache_dir")
                folder = Path(
                    hub.snapshot_download(
                        **asked, cache_dir=where, local_files_only=True, allow_patterns=[]
                    )
                )
            except Exception:
                raise error from None
            paths = {each.relative_to(folder).as_posix(): each for each in folder.rglob("*")}
            files = {
                name: Status(path.stat().st_size, stamp_of({"sha": folder.name}))
                for name, path in paths.items()
                if path.is_file()
            }
            outage = explain(error, self.name, self.name, self._options, "list all its files")
            return _Commit(folder.name, files, None if hub.constants.HF_HUB_OFFLINE else outage)
        stamp = stamp_of({"sha": info.sha})
        files = {each.rfilename: Status(each.size or 0, stamp) for each in info.siblings or ()}
        return _Commit(info.sha or self._revision, files)

    def _ask_status(self) -> Status:
        if found := self._commit().files.get(self._path):
            return found
        if self._path and not self._ask_listing():
            error = access_error(errno.ENOENT, self.name, "read")
            error.hint = f"The repository has these files: {listing(self._commit().files, 12)}"
            raise error
        return FOLDER

    def _ask_listing(self) -> dict[str, Status]:
        prefix, found = posixpath.join(self._path, ""), {}
        for path, status in self._commit().files.items():
            if path.startswith(prefix):
                name, slash, _ = path.removeprefix(prefix).partition("/")
                found[name] = FOLDER if slash else status
        return dict(sorted(found.items()))

    def open(self, spool_folder: str | None = None) -> Source:
        if self._ask_status().is_folder:
            raise access_error(errno.EISDIR, self.name, "read")
        with self._explaining():
            from huggingface_hub import hf_hub_download

            asked: dict[str, Any] = self._options | self._repository
            # Without it, the cache would later pass for a model that has no config.
            if (config := self.with_basename("config.json")._path) in self._commit().files:
                hf_hub_download(filename=config, revision=self._commit().sha, **asked)
            path = hf_hub_download(filename=self._path, revision=self._commit().sha, **asked)
            source = FileSource(io.FileIO(path), self.name)
        source.stamp, source.reopen = self._commit().sha, self.open
        return source

    def check_writable(self, overwrite: bool, read_back: bool, binary: bool = True) -> None:
        raise OptionError(
            "burnstore cannot write to the Hugging Face Hub",
            path=self.name,
            hint="Write a file, and send it with `hf upload`",
        )


Hub.trust_child_processes()
