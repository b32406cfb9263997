"""Servers on loopback: rclone for S3, and a web server that can be told to misbehave."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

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

    @property
    def client(self):
        """s3fs itself, as the independent judge of what the server holds."""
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


class WebServer(ThreadingHTTPServer):
    """Serves `files` by ranges, which is also enough of S3 to read an object.

    `fault` gets each request's number, and gives None, an HTTP status, "drop" or "whole".
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.sent = {}, [], 0
        self.fault = lambda number: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up on an answer that it does not want."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path)[1:]
        server.requests.append(self.path)
        fault, data = server.fault(len(server.requests)), server.files.get(name)
        if name.endswith("/"):
            below = (each.removeprefix(name) for each in server.files if each.startswith(name))
            data = "".join(f'<a href="{quote(each)}">x</a>' for each in below).encode()
        if isinstance(fault, int) or data is None:
            return self._answer(fault if isinstance(fault, int) else 404, {}, b"")
        headers = {"ETag": f'"{zlib.crc32(data)}"'}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not span or fault == "whole":
            return self._answer(200, headers, data, fault == "drop")
        start, end = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= end:
            return self._answer(416, {}, b"")
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        return self._answer(206, headers, data[start:end], fault == "drop")

    do_HEAD = do_GET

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
