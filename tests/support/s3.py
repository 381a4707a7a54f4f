"""A real S3 server on loopback: SeaweedFS, or moto where that is missing."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from botocore.config import Config
from botocore.session import Session

KEY_ID, SECRET, BUCKET = "made-up-key-id", "made-up-secret", "chats"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, endpoint, checks_signatures):
        self.endpoint, self.checks_signatures = endpoint, checks_signatures
        self.client = Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=endpoint,
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"),
        )

    def put(self, prefix, name, data):
        self.client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=data)

    def delete(self, prefix, name):
        self.client.delete_object(Bucket=BUCKET, Key=f"{prefix}/{name}")

    def sizes(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=f"{prefix}/")
        entries = (entry for page in pages for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(f"{prefix}/"): entry["Size"] for entry in entries}

    def objects(self, prefix):
        return {
            name: self.client.get_object(Bucket=BUCKET, Key=f"{prefix}/{name}")["Body"].read()
            for name in self.sizes(prefix)
        }


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def serving(program, folder):
    port, *others = free_ports(8)
    server = Server(f"http://127.0.0.1:{port}", Path(program).stem == "weed")
    if server.checks_signatures:
        user = {
            "name": "ada",
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        names = (
            "filer.port",
            "master.port",
            "volume.port",
            *(f"{n}.port.grpc" for n in ["filer", "master", "volume", "s3"]),
        )
        command = [program, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += [f"-dir={folder}", f"-s3.config={folder / 's3.json'}", f"-s3.port={port}"]
        command += [
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]
        command += [f"-{name}={number}" for name, number in zip(names, others, strict=True)]
        make_bucket = urllib.request.Request(f"http://127.0.0.1:{others[0]}/buckets/{BUCKET}/", method="POST")
    else:
        command = [program, "-H", "127.0.0.1", "-p", str(port)]
        make_bucket = urllib.request.Request(f"{server.endpoint}/{BUCKET}", method="PUT")
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_for(server, make_bucket, process, folder)
            yield server
        finally:
            process.kill()
            server.client.close()


def _wait_for(server, make_bucket, process, folder):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            _DIRECT.open(make_bucket, timeout=5).close()
        with suppress(Exception):
            server.put("ready", "file", b"ready" * 1000)
            return
        time.sleep(0.3)
    raise AssertionError(f"The S3 server did not start:\n{(folder / 'log').read_text()[-3000:]}")
