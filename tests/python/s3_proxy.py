"""An HTTP proxy on loopback, in front of an S3 server. It notes requests, and can refuse them."""

import http.client
import http.server
import threading

_ERROR = "<?xml version='1.0'?><Error><Code>{}</Code><Message>Not now.</Message></Error>"
SLOW_DOWN = (503, "SlowDown")
INTERNAL_ERROR = (500, "InternalError")


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Transfer-Encoding"]
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def _forward(self):
        body = self._body()
        request = f"{self.command} {self.path}"
        with self.server.lock:
            refusal = self.server.refuse(request)
            (self.server.refused if refusal else self.server.passed).append(request)
        if refusal:
            status, answer = refusal[0], _ERROR.format(refusal[1]).encode()
            headers = [("Content-Length", len(answer))]
        else:
            target = http.client.HTTPConnection("127.0.0.1", self.server.target_port, timeout=60)
            target.request(self.command, self.path, body, dict(self.headers))
            response = target.getresponse()
            status, answer = response.status, response.read()
            headers = [each for each in response.getheaders() if each[0] != "Transfer-Encoding"]
            if response.chunked:
                headers.append(("Content-Length", len(answer)))
            target.close()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _forward

    def log_message(self, *_):
        pass


class S3Proxy(http.server.ThreadingHTTPServer):
    """`refuse` gets a request such as "GET /bucket/key", and returns an error or None."""

    request_queue_size = 128

    def __init__(self, target_port, refuse=lambda request: None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.target_port = target_port
        self.refuse = refuse
        self.lock = threading.Lock()
        self.passed = []
        self.refused = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
