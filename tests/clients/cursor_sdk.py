"""Drives Cursor's SDK against a stand-in for Cursor's server, which is where its agent runs.

The server makes a chat's blobs and its state, and the client stores them. So the messages in a store are the
stand-in's, while the database, its facts and the transcript are Cursor's own.
"""

import gzip
import hashlib
import json
import os
import queue
import site
import struct
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from backup_tool.toolkit.protobuf import Record
from tests.clients.client import KEY, PORT, PROBE, Client
from tests.clients.sandbox import INSTALLED
from tests.support.antigravity import proto

MODEL = "mock-model"


class CursorSdk(Client):
    def __init__(self, *args):
        super().__init__(*args)
        self.server = Server()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        os.environ.update(self.where["env"], CURSOR_BACKEND_URL=f"http://127.0.0.1:{PORT + 1}")
        os.environ.update(CURSOR_API_KEY=KEY, CURSOR_SDK_LOCAL_MODEL_CATALOG_JSON=json.dumps([{"id": MODEL}]))
        site.addsitedir(str(INSTALLED / "CursorSdk"))

    def say(self, prompt, chat=None):
        from cursor_sdk import Agent

        options = {"model": MODEL, "api_key": KEY, "local": {"cwd": self.where["cwd"]}}
        os.chdir(self.where["cwd"])
        with Agent.resume(chat, options) if chat else Agent.create(options) as agent:
            result = agent.send(prompt).wait()
            assert result.status == "finished", result
            return agent.agent_id

    def resume(self, chat):
        """Continue a chat, and return the earlier prompts that the server gets from the client's store."""
        self.say(PROBE, chat)
        return [text.splitlines()[1] for text in self.server.history[::2]]


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", PORT + 1), Handler)
        self.inboxes, self.history = defaultdict(queue.Queue), []


class Handler(BaseHTTPRequestHandler):
    """Speaks the Connect protocol. Over HTTP/1 the client's half of a run comes in requests of its own."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body, method = self._body(), self.path.rpartition("/")[2]
        self.send_response(200)
        self.send_header("Content-Type", self.headers["Content-Type"])
        self.end_headers()
        if method == "exchange_user_api_key":
            self.wfile.write(json.dumps({"accessToken": KEY}).encode())
        elif method == "BidiAppend":
            request = Record(body)
            message = request.payload(4) or bytes.fromhex(request.text(1))
            self.server.inboxes[request.text(2, 1)].put(Record(message))
        elif method == "RunSSE":
            self.inbox, self.numbers = self.server.inboxes[Record(body[5:]).text(1)], count(1)
            self._run(self._receive(1))
            self._send(b"{}", flags=2)

    def _run(self, request):
        state, prompt = request.payload(1), request.text(2, 1, 1, 1)
        earlier = (self._exchange(2, (1, blob_id)).payload(2, 1) for blob_id in Record(state).payloads(1))
        self.server.history = [json.loads(blob)["content"][0]["text"] for blob in earlier]
        reply = f"Mock reply to: {prompt}"
        for role, text in (("user", f"<user_query>\n{prompt}\n</user_query>"), ("assistant", reply)):
            message = {"role": role, "content": [{"type": "text", "text": text}]}
            state += proto((1, self._store(json.dumps(message).encode())))
        turn = proto(
            (1, self._store(request.payload(2, 1, 1))), (2, self._store(proto((1, proto((1, reply))))))
        )
        state += proto((8, self._store(proto((1, turn)))))
        self._send(proto((1, proto((1, proto((1, reply)))))))
        self._send(proto((3, state)))
        self._send(proto((1, proto((14, b"")))))

    def _store(self, blob):
        blob_id = hashlib.sha256(blob).digest()
        self._exchange(3, (1, blob_id), (2, blob))
        return blob_id

    def _exchange(self, kind, *fields):
        """Have the client get (2) or set (3) a blob, and return its answer."""
        self._send(proto((4, proto((1, next(self.numbers)), (kind, proto(*fields))))))
        return self._receive(3)

    def _receive(self, kind):
        while not (message := self.inbox.get(timeout=120)).payloads(kind):
            pass
        return message.child(kind)

    def _send(self, message, flags=0):
        self.wfile.write(struct.pack(">BI", flags, len(message)) + message)

    def _body(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:size]
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
