"""S3, through s3fs's client, which signs and retries each call.

The calls name a bucket and a key. s3fs's own methods take a path, and respell it.
"""

import errno
import os
from base64 import b64encode
from collections import deque
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from hashlib import md5
from typing import Any

from .base import FOLDER, Status
from .failures import http_status, may_pass
from .services import PartUpload, listing_of, stamp_of
from .web import Answer, RangedService, result_of

_PARTS_AT_ONCE = 4
_ABORT_SECONDS = 5
_MARK = "burnstore-upload"


class S3(RangedService):
    def __init__(self, system: Any, path: str, version: str | None = None) -> None:
        super().__init__(system, path)
        self._bucket = system.split_path(path)[0]  # which may be an access point's, with a slash
        self._key = path.lstrip("/")[len(self._bucket) + 1 :]
        self._version = {"VersionId": version} if version else {}

    def _request(self, method: str, **parameters: object) -> Coroutine[Any, Any, Any]:
        # fsspec gives the coroutine behind each blocking method this underscore.
        system = self.system
        request: Coroutine[Any, Any, Any] = system._call_s3(
            method, system.kwargs, system.req_kw, Bucket=self._bucket, **parameters
        )
        return request

    def start_call(self, method: str, **parameters: object) -> Future[Any]:
        """Starts a call about this object."""
        return self.start(self._request(method, Key=self._key, **parameters))

    def call(self, method: str, **parameters: object) -> Any:
        return result_of(self.start_call(method, **parameters))

    def has_retried(self, error: Exception) -> bool:
        return http_status(error) is None and not isinstance(error, ConnectionError)

    async def _get(self, span: str | None) -> Answer:
        parameters = self._version | ({"Range": span} if span else {})
        response = await self._request("get_object", Key=self._key, **parameters)
        facts, body = response["ResponseMetadata"], response["Body"]
        headers = dict(facts["HTTPHeaders"])
        headers.pop("content-encoding", None)  # which this client does not undo
        return Answer(facts["HTTPStatusCode"], headers, body.read, body.close)

    def status(self) -> Status:
        if not self._bucket:
            return FOLDER
        if self._key and not self._key.endswith("/"):
            try:
                facts = self.call("head_object", **self._version)
                return Status(facts["ContentLength"], stamp_of(facts))
            except FileNotFoundError:
                pass
        if next(self._keys(MaxKeys=1), None) or not self._key:
            return FOLDER
        raise FileNotFoundError(errno.ENOENT, "no key has this prefix")

    def _keys(self, **parameters: object) -> Iterator[tuple[str, Status]]:
        """Yields what follows this folder's prefix in each key, up to the next slash."""
        prefix = self._key and self._key.removesuffix("/") + "/"
        while True:
            request = self._request("list_objects_v2", Prefix=prefix, Delimiter="/", **parameters)
            page = self._run(request)
            for each in page.get("Contents", ()):
                yield each["Key"].removeprefix(prefix), Status(each["Size"], stamp_of(each))
            for each in page.get("CommonPrefixes", ()):
                yield each["Prefix"].removeprefix(prefix), FOLDER
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    def listing(self) -> dict[str, Status]:
        return listing_of(self._keys()) if self._bucket else super().listing()

    def upload(self, overwrite: bool, checks: bool) -> PartUpload:
        return _Multipart(self, overwrite, checks)

    def remove(self) -> None:
        self.call("delete_object")
        self.system.invalidate_cache(self.path)


class _Multipart(PartUpload):
    """S3's own upload in parts, which needs no hidden name.

    The object's metadata has a random mark, by which an upload whose answer was lost is known.
    """

    def __init__(self, service: S3, overwrite: bool, checks: bool) -> None:
        super().__init__(service, overwrite)
        self.hidden_name, self._s3, self._checks = None, service, checks
        self._extras = self._system.s3_additional_kwargs
        self._metadata = {**self._extras.get("Metadata", {}), _MARK: os.urandom(8).hex()}
        self._id: str | None = None
        self._only_part = bytearray()
        self._sending: deque[Future[Any]] = deque()
        self._sent: list[dict[str, object]] = []

    def begin(self) -> None:
        self._id = self._s3.call("create_multipart_upload", Metadata=self._metadata)["UploadId"]

    def _body(self, part: bytearray) -> dict[str, object]:
        """With a checksum, the store refuses bytes that were damaged on the way."""
        if not self._checks:
            return {"Body": part}
        checksum = md5(part, usedforsecurity=False).digest()
        return {"Body": part, "ContentMD5": b64encode(checksum).decode()}

    def send(self, number: int, part: bytearray) -> None:
        self._await_parts(_PARTS_AT_ONCE - 1)
        self._sending.append(
            self._s3.start_call(
                "upload_part", UploadId=self._id, PartNumber=number, **self._body(part)
            )
        )

    def _await_parts(self, left: int) -> None:
        wanted = ("ETag", f"Checksum{self._extras.get('ChecksumAlgorithm')}")
        while len(self._sending) > left:
            answer = result_of(self._sending.popleft())
            facts = {key: answer[key] for key in wanted if key in answer}
            self._sent.append({"PartNumber": len(self._sent) + 1, **facts})

    def close(self, number: int, last: bytearray) -> None:
        # Some servers drop the old object before they refuse a whole new one. A part is safe.
        if self._id is None and last and self._checks and self._overwrite:
            self.begin()
        if self._id is None:
            self._only_part = last
        elif last:
            self.send(number, last)
        self._await_parts(0)

    def publish(self) -> None:
        self._require_free_name()  # some servers ignore the condition below, and some refuse it
        try:
            self._name_object({} if self._overwrite else {"IfNoneMatch": "*"})
        except Exception as error:
            # After a lost answer the client's next attempt meets our object, or an ended upload.
            status = http_status(error)
            if not (status in (404, 409, 412) or may_pass(error)):
                raise
            if self._is_stored():
                return
            if status == 412:
                raise FileExistsError(errno.EEXIST, "the name is taken") from None
            raise
        finally:
            self._system.invalidate_cache(self._service.path)

    def _name_object(self, condition: dict[str, str]) -> None:
        try:
            if self._id is None:
                body = self._body(self._only_part)
                self._s3.call("put_object", Metadata=self._metadata, **body, **condition)
            else:
                parts = {"UploadId": self._id, "MultipartUpload": {"Parts": self._sent}}
                self._s3.call("complete_multipart_upload", **parts, **condition)
        except OSError as error:
            if not (condition and http_status(error) == 501):
                raise
            self._name_object({})

    def _is_stored(self) -> bool:
        try:
            metadata = self._s3.call("head_object").get("Metadata", {})
        except FileNotFoundError:
            return False
        except Exception:
            raise ConnectionError("the store did not say whether it has kept the upload") from None
        marks = (value for key, value in metadata.items() if key.lower() == _MARK)
        return self._metadata[_MARK] in marks

    def abort(self) -> None:
        for each in self._sending:  # first, since a part that arrived after the abort would stay
            each.cancel()
        if self._id is not None:
            request = self._s3.start_call("abort_multipart_upload", UploadId=self._id)
            result_of(request, _ABORT_SECONDS)
