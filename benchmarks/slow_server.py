"""A file server on loopback with byte ranges, a delay per request, and counters. It is a process of its own."""

import multiprocessing
import os
import re
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def _serve(root, delay_s, port, requests, nbytes):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            time.sleep(delay_s)
            if not (path := root / self.path.lstrip("/")).is_file():
                return self.send_error(404)
            status, asked = path.stat(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, stop = (int(asked[1]), min(int(asked[2]) + 1, status.st_size)) if asked else (0, status.st_size)
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
            self.send_header("Content-Length", stop - start)
            self.send_header("ETag", f'"{status.st_mtime_ns}"')
            self.end_headers()
            with requests.get_lock():
                requests.value += 1
                nbytes.value += (stop - start) * (self.command == "GET")
            if self.command == "GET":
                with open(path, "rb") as file:
                    self.connection.sendfile(file, start, stop - start)
            return None

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # Loaders hang up when they are stopped.
    port.put(server.server_port)
    server.serve_forever()


@contextmanager
def serving(root, delay_s):
    """Gives its `url`, and the values `requests` and `nbytes`."""
    context = multiprocessing.get_context("fork")
    port, requests, nbytes = context.SimpleQueue(), context.Value("q"), context.Value("q")
    process = context.Process(target=_serve, args=(root, delay_s, port, requests, nbytes), daemon=True)
    process.start()
    os.environ["no_proxy"] = "127.0.0.1"
    try:
        yield SimpleNamespace(url=f"http://127.0.0.1:{port.get()}", requests=requests, nbytes=nbytes)
    finally:
        process.kill()
        process.join()
