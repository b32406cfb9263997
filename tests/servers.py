"""An S3 server on loopback: rclone, which keeps each bucket as a folder."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
            for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
                patch.delenv(name, raising=False)
            for name, value in server.environment.items():
                patch.setenv(name, value)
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
