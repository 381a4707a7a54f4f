"""A bucket on loopback that can misbehave as real servers do."""

import base64
import hashlib
import http.server
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        objects = self.server.objects
        if self.misbehaves():
            return
        if "list-type" in self.path:
            entries = (
                f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size></Contents>"
                for key, data in objects.items()
            )
            whole = f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(entries)}</ListBucketResult>"
            self.answer(200, self.server.listings.pop(0) if self.server.listings else whole.encode())
        elif self.key in objects:
            self.answer(200, objects[self.key])
        else:
            self.refuse(404)

    def do_PUT(self):
        if self.misbehaves():
            return
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-MD5"] != base64.b64encode(hashlib.md5(data).digest()).decode():
            self.refuse(400)  # as a bucket with Object Lock does
            return
        self.server.objects[self.key] = data
        self.answer(200, b"")

    @property
    def key(self):
        return unquote(urlsplit(self.path).path).removeprefix("/chats/")

    def misbehaves(self):
        server = self.server
        server.requests.append(f"{self.command} {self.path}")
        if server.stalls_on and server.stalls_on in server.requests[-1]:
            if server.half_an_answer:
                self.send_response(200)
                self.send_header("Content-Length", "1000")
                self.end_headers()
            server.has_stalled.set()
            server.may_go_on.wait()
            self.close_connection = True
            return True
        if server.garbled_answers and self.key in server.objects:
            server.garbled_answers -= 1
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            socket.socket.sendall(self.connection, b"this went past TLS")
            self.close_connection = True
            return True
        if server.refusals:
            self.refuse(server.refusals.pop(0))
            return True
        return False

    def refuse(self, status):
        self.answer(status, b"<Error><Code>Stubbed</Code></Error>")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class StubBucket(http.server.ThreadingHTTPServer):
    """It gives its `refusals` first, and never answers a request that has the text `stalls_on`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests, self.refusals = {}, [], []
        self.garbled_answers = 0  # so many downloads break off with an error of TLS
        self.listings = []  # given first, in place of the true one
        self.stalls_on, self.half_an_answer = None, False
        self.has_stalled, self.may_go_on = threading.Event(), threading.Event()
        self.context, self.connections = None, 0

    @property
    def endpoint(self):
        return f"{'https' if self.context else 'http'}://127.0.0.1:{self.server_port}"

    def use_certificate(self, path):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(path)

    def finish_request(self, request, address):
        self.connections += 1
        with (
            suppress(OSError),
            self.context.wrap_socket(request, True) if self.context else request as connection,
        ):
            super().finish_request(connection, address)


@contextmanager
def serving(monkeypatch):
    with StubBucket() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        try:
            yield server
        finally:
            server.may_go_on.set()
            server.shutdown()
