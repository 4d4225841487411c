"""A Hugging Face hub of one repository on the loopback interface, with a second port as storage."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPOSITORY = "owner/tiny"
LARGE = (".safetensors", ".gguf")  # These are kept in the storage.


@dataclass(frozen=True)
class Request:
    to_storage: bool
    method: str
    path: str
    authorization: str | None
    range: str | None


@dataclass
class Fault:
    """An answer in place of the true one. A status of 0 drops the connection."""

    status: int
    path: str = ""  # It meets the requests whose path holds this,
    method: str = ""  # and whose method is this, if it is given.
    times: int = 1000
    headers: dict[str, str] = field(default_factory=lambda: {"Retry-After": "0"})
    body: bytes = b""

    def meets(self, request: Request) -> bool:
        return self.times > 0 and self.path in request.path and self.method in ("", request.method)


@dataclass
class FakeHub:
    files: dict[str, bytes]
    revisions: dict[str, str] = field(default_factory=lambda: {"main": "a" * 40})
    token: str | None = None  # If set, the repository is gated.
    faults: list[Fault] = field(default_factory=list)
    weight_bytes_left: int | None = None  # If set, the storage fails after sending this many.
    weight_bytes_a_request: int | None = None  # If set, each connection drops after this many.
    corrupted: dict[str, int] = field(default_factory=dict)  # How often a file has a wrong byte.
    honours_ranges: bool = True
    etags: dict[str, str] = field(default_factory=dict)  # In place of the true ones.
    requests: list[Request] = field(default_factory=list)
    url: str = ""
    storage_url: str = ""

    def etag(self, name: str) -> str:
        data = self.files[name]
        if name.endswith(LARGE):
            return self.etags.get(name, hashlib.sha256(data).hexdigest())
        return self.etags.get(name, hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest())

    def downloads(self) -> list[Request]:
        return [r for r in self.requests if r.method == "GET" and r.path.startswith("/blob/")]

    @contextmanager
    def serving(self) -> Iterator["FakeHub"]:
        with serve(self, is_storage=False) as self.url, serve(self, True) as self.storage_url:
            yield self


class Handler(BaseHTTPRequestHandler):
    hub: FakeHub
    is_storage: bool

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(
        self, status: int, body: bytes = b"", sent: int | None = None, **headers: str
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def list_files(self, revision: str) -> None:
        commits = self.hub.revisions
        if revision not in (*commits, *commits.values()):
            return self.answer(404, X_Error_Code="RevisionNotFound")
        siblings = [{"rfilename": name} for name in self.hub.files]
        listing = {"sha": commits.get(revision, revision), "siblings": siblings}
        return self.answer(200, json.dumps(listing).encode())

    def resolve(self, name: str) -> None:
        """As the real hub does, sends weights to another host and small files to another path."""
        hub = self.hub
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, b"gated", X_Error_Code="GatedRepo")
        blob, etag = f"/blob/{quote(name)}", f'"{hub.etag(name)}"'
        if not name.endswith(LARGE):
            return self.answer(307, b"moved", Location=blob, X_Linked_ETag=etag)
        size = str(len(hub.files[name]))
        return self.answer(
            302, b"moved", Location=hub.storage_url + blob, X_Linked_ETag=etag, X_Linked_Size=size
        )

    def send_blob(self, name: str) -> None:
        hub, wanted = self.hub, self.headers["Range"]
        whole = hub.files[name]
        if self.command == "GET" and hub.corrupted.get(name):
            hub.corrupted[name] -= 1
            whole = whole[:-1] + bytes([whole[-1] ^ 1])
        start, _, last = wanted.partition("-") if wanted and hub.honours_ranges else ("0", "", "")
        first, end = int(start.removeprefix("bytes=")), int(last) + 1 if last else len(whole)
        sent = hub.weight_bytes_left if self.is_storage else None
        if sent == 0:
            return self.answer(503, Retry_After="0")
        if self.is_storage and hub.weight_bytes_a_request:
            sent = hub.weight_bytes_a_request
        elif sent is not None:
            hub.weight_bytes_left = max(sent - len(whole[first:]), 0)
        if first == 0 and not last:
            return self.answer(200, whole, sent, ETag='"of-the-storage"')
        span = f"bytes {first}-{end - 1}/{len(whole)}"
        return self.answer(206, whole[first:end], sent, Content_Range=span)

    def do_GET(self) -> None:
        authorization, wanted = self.headers["Authorization"], self.headers["Range"]
        request = Request(self.is_storage, self.command, self.path, authorization, wanted)
        self.hub.requests.append(request)
        listing = f"/api/models/{REPOSITORY}/revision/"
        if fault := next((fault for fault in self.hub.faults if fault.meets(request)), None):
            fault.times -= 1
            if fault.status:
                self.answer(fault.status, fault.body, None, **fault.headers)
        elif self.path.startswith(listing) and "/" not in self.path.removeprefix(listing):
            self.list_files(unquote(self.path.removeprefix(listing)))
        elif self.path.startswith(f"/{REPOSITORY}/resolve/"):
            self.resolve(unquote(self.path.split("/", 5)[5]))
        elif self.path.startswith("/blob/"):
            self.send_blob(unquote(self.path.removeprefix("/blob/")))
        else:
            self.answer(401, X_Error_Code="RepoNotFound")

    do_HEAD = do_GET


@contextmanager
def serve(hub: FakeHub, is_storage: bool) -> Iterator[str]:
    handler = type("BoundHandler", (Handler,), {"hub": hub, "is_storage": is_storage})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
