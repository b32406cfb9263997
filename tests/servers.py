"""Servers on loopback: rclone for S3, a web server, and a relay that misbehaves for either."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from html import escape
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

KEY, SECRET = "dummy-key-id", "dummy-secret-key"


@dataclass
class S3Server:
    endpoint: str
    folder: Path

    @property
    def options(self):
        """The `storage_options` that reach it."""
        return {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}

    @property
    def environment(self):
        """The variables that lead a command or a worker to it, and to nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    @cached_property
    def client(self):
        """s3fs itself, as the independent judge of what the server holds.

        It is kept, or a forked child would collect it and so close the connections that they share.
        """
        import s3fs

        return s3fs.S3FileSystem(**self.options, use_listings_cache=False)

    def confine(self, patch):
        """Sets `environment`, through a `MonkeyPatch`."""
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in self.environment.items():
            patch.setenv(name, value)

    def new_bucket(self):
        """The URL of an empty bucket."""
        name = f"bucket-{os.urandom(4).hex()}"
        self.client.call_s3("create_bucket", Bucket=name)
        return f"s3://{name}"


@contextmanager
def serve_s3(folder: Path) -> Iterator[S3Server]:
    """Starts the server and sets its `environment`. Skips the test without rclone or s3fs."""
    pytest.importorskip("s3fs")
    if not (rclone := shutil.which("rclone")):
        pytest.skip("rclone, the S3 server, is not on PATH")
    usage = subprocess.run([rclone, "serve", "s3", "--help"], capture_output=True, check=False)
    if b"--auth-key" not in usage.stdout:
        pytest.skip(f"{rclone} cannot serve S3, which needs rclone 1.65")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = S3Server(f"http://127.0.0.1:{port}", folder)
    line = [rclone, "serve", "s3", "--addr", f"127.0.0.1:{port}", "--auth-key", f"{KEY},{SECRET}"]
    line += ["--config", os.devnull, str(folder)]
    with (
        subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            server.confine(patch)
            _wait_for(port, process)
            yield server
        finally:
            process.kill()


def _wait_for(port, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("rclone did not start to serve")


class _Server(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.fault = lambda number: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up on an answer that it does not want."""


class WebServer(_Server):
    """Serves `files` by ranges, which is also enough of S3 to read and list any key.

    `fault` gets each request's number, and gives None, an HTTP status, a status with its headers,
    "drop" or "whole".
    """

    def __init__(self):
        super().__init__(_Handler)
        self.files, self.sent, self.headers = {}, 0, {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path)[1:]
        server.requests.append(self.path)
        fault, data = server.fault(len(server.requests)), server.files.get(name)
        if isinstance(fault, tuple):
            return self._answer(*fault, b"")
        if "list-type" in (query := parse_qs(urlsplit(self.path).query)):
            data = self._list(name, query.get("prefix", [""])[0], query.get("continuation-token"))
        elif name.endswith("/"):
            below = (each.removeprefix(name) for each in server.files if each.startswith(name))
            data = "".join(f'<a href="{quote(each)}">x</a>' for each in below).encode()
        if isinstance(fault, int) or data is None:
            return self._answer(fault if isinstance(fault, int) else 404, {}, b"")
        headers = {"ETag": f'"{zlib.crc32(data)}"', **server.headers}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not span or fault == "whole":
            return self._answer(200, headers, data, fault == "drop")
        start, end = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= end:
            return self._answer(416, {}, b"")
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        return self._answer(206, headers, data[start:end], fault == "drop")

    do_HEAD = do_GET

    def _list(self, bucket, prefix, token):
        """A page of S3's listing, of three entries."""
        files, top = self.server.files, f"{bucket}/{prefix}"
        below = (each.removeprefix(top) for each in files if each.startswith(top))
        names = sorted({"".join(each.partition("/")[:2]) for each in below})
        start = int(token[0]) if token else 0
        rows = [f"<IsTruncated>{str(start + 3 < len(names)).lower()}</IsTruncated>"]
        rows.append(f"<NextContinuationToken>{start + 3}</NextContinuationToken>")
        for name in names[start : start + 3]:
            key = escape(prefix + name)
            if name.endswith("/"):
                rows.append(f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>")
            else:
                data = files[top + name]
                facts = f"<Size>{len(data)}</Size><ETag>{zlib.crc32(data)}</ETag>"
                rows.append(f"<Contents><Key>{key}</Key>{facts}</Contents>")
        return f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()

    def _answer(self, status, headers, body, drop=False):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if drop else body)

    def log_message(self, *arguments):
        pass


class Relay(_Server):
    """Stands before another server on loopback, and spoils the requests that `fault` chooses.

    `fault` gets each request's number, and gives None, an HTTP status to answer with, or:

        hang up     closes the connection, and passes nothing on
        lose        passes the request on, and never the answer
        drop        sends half of the answer's body
        whole       takes `Range` out of the request
        no total    writes `*` for the size in `Content-Range`
        damage      changes a byte of what is uploaded
        stall       does nothing until the relay is closed
    """

    def __init__(self, behind):
        super().__init__(_RelayHandler)
        self.port_behind, self.closed = urlsplit(behind).port, threading.Event()

    def __exit__(self, *exception):
        self.closed.set()
        super().__exit__(*exception)


class _RelayHandler(_Handler):
    protocol_version = "HTTP/1.1"  # for `Expect: 100-continue`
    disable_nagle_algorithm = True

    def do_GET(self):
        server, self.close_connection = self.server, True
        body = bytearray(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        server.requests.append(f"{self.command} {self.path}")
        fault = server.fault(len(server.requests))
        if isinstance(fault, int):
            return self._send(fault, {"Content-Length": 0}, b"")
        if fault == "stall":
            server.closed.wait()
        if fault in ("hang up", "stall"):
            return
        if fault == "damage" and self.command == "PUT" and body:
            body[len(body) // 2] ^= 1
        if fault == "whole" and "range" not in self.headers.get("Authorization", ""):
            del self.headers["Range"]  # unless it is signed
        with closing(HTTPConnection("127.0.0.1", server.port_behind)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            data, headers = answer.read(), dict(answer.headers)
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = len(data)
        if fault == "no total" and "Content-Range" in headers:
            headers["Content-Range"] = re.sub(r"/\d+", "/*", headers["Content-Range"])
        if fault != "lose":
            self._send(answer.status, headers, data[: len(data) // 2] if fault == "drop" else data)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _send(self, status, headers, body):
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
