"""A web server on loopback whose answers a test dictates."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def stand_in(answer, tls=None):
    """`answer` takes the request, and gives a status, headers and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = b""
            while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
                self.body += self.rfile.read(size + 2)[:-2]
            self.body += self.rfile.read(2 if self.body else int(self.headers["Content-Length"] or 0))
            if given := answer(self):
                status, headers, body = given
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/web"
        finally:
            server.shutdown()
