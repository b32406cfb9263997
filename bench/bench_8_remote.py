"""Converting from and to an S3 server on loopback."""

import pytest
import safetensors.numpy
from racing import Peer
from servers import serve_s3
from support import assert_same

import burnstore


@pytest.mark.parametrize("extension", ["bpk", "mpk"])
def test_from_and_to_s3(race, weights, stored, scratch, extension):
    (scratch / "served").mkdir()
    with serve_s3(scratch / "served") as server:
        bucket, client = server.new_bucket(), server.client
        source, output = f"{bucket}/weights.{extension}", f"{bucket}/out.safetensors"
        client.put_file(str(stored(extension)), source)

        def download_and_upload():
            client.get_file(source, str(scratch / "copy"))
            client.put_file(str(scratch / "copy"), output)

        race(
            f"`.{extension}` to safetensors, from and to S3",
            lambda: burnstore.convert(source, output, storage_options=server.options),
            [Peer("s3fs, down and up", download_and_upload, 1 / 1.5)],
            lambda _: assert_same(safetensors.numpy.load(client.cat_file(output)), weights),
            lambda: client.exists(output) and client.rm_file(output),
            rounds=3,
        )
