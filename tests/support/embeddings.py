"""A stand-in for an embedding model, which knows a few topics."""

import base64
import json
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOPICS = [("martial", "kickboxing"), ("pet", "parrot")]


def meaning(text):
    """One dimension for each topic, and one for all else."""
    topics = [float(any(word in text for word in words)) for words in TOPICS]
    return [*topics, float(not any(topics))]


@contextmanager
def embeddings_server(*, packed=True):
    """`server.requests` has each request's path, key and body. A `server.reply` that is set replaces the right one."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.requests.append((self.path, self.headers["authorization"], request))
            vectors = [meaning(text) for text in request["input"]]
            if packed:
                vectors = [base64.b64encode(struct.pack("<3f", *vector)).decode() for vector in vectors]
            data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.reply or {"data": data[::-1]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply, server.url = [], None, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
