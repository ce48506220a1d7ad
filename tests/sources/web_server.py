"""One server on loopback that speaks plain HTTP, and enough of the Hugging Face Hub's and of GCS's protocols."""

import gzip
import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote


class WebServer(ThreadingHTTPServer):
    """`fault` may return a status, or "stall"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.closing = f"http://127.0.0.1:{self.server_port}", threading.Event()
        self.reset()

    def reset(self):
        self.objects, self.gzipped, self.requests, self.sent = {}, set(), [], 0
        self.fault, self.further_headers = lambda method, target: None, {}

    def put(self, objects):
        self.objects |= {name: data.encode() if isinstance(data, str) else data for name, data in objects.items()}
        return self.url

    def stored(self, name):
        return gzip.compress(self.objects[name], mtime=0) if name in self.gzipped else self.objects[name]

    def version(self, name):
        return hashlib.sha256(self.objects[name]).hexdigest()

    def below(self, prefix, recursive):
        """The files and the folders."""
        names = [name for name in sorted(self.objects) if name.startswith(prefix)]
        folders = {name[: at + 1] for name in names for at in range(len(prefix), len(name)) if name[at] == "/"}
        if recursive:
            return names, sorted(folders)
        return ([name for name in each if "/" not in name[len(prefix) : -1]] for each in (names, sorted(folders)))

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        if (fault := self.server.fault(self.command, self.path)) == "stall":
            return self.server.closing.wait(5)
        if fault:
            return self.reply(fault, b"{}")
        path, _, query = self.path.partition("?")
        path, query = unquote(path), dict(parse_qsl(query))
        if hub := re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(/revision/main|/tree/main/?(.*))?", path):
            return self.hub_api(hub[1], hub[3], query)
        if hub := re.fullmatch(r"/datasets/owner/set/resolve/main/(.*)", path):
            if hub[1] not in self.server.objects:
                return self.reply(404)
            return self.reply(302, Location=f"/{hub[1]}", X_Linked_Etag=f'"{self.server.version(hub[1])}"')
        if gcs := re.fullmatch(r"(/download)?/storage/v1/b/bucket(/o/?(.*))?", path):
            return self.send_object(gcs[3], gcs=True) if gcs[1] else self.gcs_api(gcs[3], query)
        return self.send_object(path[1:] + (f"?id={query['id']}" if "id" in query else ""))

    do_HEAD = do_GET

    def send_object(self, name, gcs=False):
        if name not in self.server.objects:
            return self.reply(404)
        data, version = self.server.stored(name), self.server.version(name)
        headers = {"ETag": version if gcs else f'"{version[:9]}"'} | self.server.further_headers
        headers |= {"Content_Encoding": "gzip"} if name in self.server.gzipped else {}
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.reply(200, data, **headers)
        start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
        if start >= len(data):
            return self.reply(416, Content_Range=f"bytes */{len(data)}")
        return self.reply(206, data[start:stop], Content_Range=f"bytes {start}-{stop - 1}/{len(data)}", **headers)

    def hub_api(self, repository, folder, query):
        if repository != "owner/set":
            return self.reply(401, b"{}", X_Error_Code="RepoNotFound")
        if folder is None:
            return self.send_json({"id": repository, "sha": "0" * 40})
        files, folders = self.server.below(folder and folder + "/", query.get("recursive", "").lower() == "true")
        if not files and not folders:
            return self.reply(404, b"{}", X_Error_Code="EntryNotFound")
        entries = [{"type": "directory", "path": name[:-1], "oid": "1"} for name in folders]
        for name in files:
            size = len(self.server.objects[name])
            lfs = {"oid": self.server.version(name), "size": size, "pointerSize": 1}
            entries.append({"type": "file", "path": name, "size": size, "oid": "pointer", "lfs": lfs})
        return self.send_json(entries)

    def gcs_api(self, name, query):
        def described(name):
            encoding = {"contentEncoding": "gzip"} if name in self.server.gzipped else {}
            size, version = len(self.server.stored(name)), self.server.version(name)
            return {"kind": "storage#object", "name": name, "size": str(size), "etag": version, **encoding}

        if name:
            return self.send_json(described(name)) if name in self.server.objects else self.reply(404)
        files, folders = self.server.below(query.get("prefix", ""), not query.get("delimiter"))
        prefixes = folders if query.get("delimiter") else []
        return self.send_json({"kind": "storage#objects", "items": list(map(described, files)), "prefixes": prefixes})

    def send_json(self, value):
        self.reply(200, json.dumps(value).encode(), Content_Type="application/json")

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            with suppress(OSError):
                self.wfile.write(body)
