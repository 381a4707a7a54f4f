"""A real S3 server on loopback: SeaweedFS, or moto where that is missing."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from obstore.store import S3Store

KEY_ID, SECRET, BUCKET = "made-up-key-id", "made-up-secret", "chats"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, endpoint, checks_signatures):
        self.endpoint, self.checks_signatures = endpoint, checks_signatures

    def client(self, prefix):
        return S3Store(
            BUCKET,
            prefix=prefix,
            endpoint=self.endpoint,
            region="us-east-1",
            access_key_id=KEY_ID,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def sizes(self, prefix):
        return {entry["path"]: entry["size"] for page in self.client(prefix).list() for entry in page}

    def objects(self, prefix):
        client = self.client(prefix)
        return {name: bytes(client.get(name).bytes()) for name in self.sizes(prefix)}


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


def _wait_for(server, make_bucket, process, folder):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            _DIRECT.open(make_bucket, timeout=5).close()
        with suppress(Exception):
            server.client("ready").put("file", b"ready" * 1000)
            return
        time.sleep(0.3)
    raise AssertionError(f"The S3 server did not start:\n{(folder / 'log').read_text()[-3000:]}")
