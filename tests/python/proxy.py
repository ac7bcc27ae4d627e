"""A TCP proxy on loopback that can slow its connections down, or silently stop carrying them."""

import contextlib
import socket
import threading
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Proxy:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._silent = set()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.dropped_bytes = 0
        self.bytes_per_second = None
        # While it is cleared, all bytes are held up.
        self.flowing = threading.Event()
        self.flowing.set()
        self.closed = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def silence(self, *directions):
        """The connections so far stay open, but lose all that goes "up" or "down"."""
        self._silent |= {(n, way) for n in range(self.connections) for way in directions}

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    target = socket.create_connection(self._target)
                except ConnectionError:
                    client.close()
                    continue
                self._sockets += [client, target]
                for way, *ends in ("up", client, target), ("down", target, client):
                    arguments = [(self.connections, way), *ends]
                    threading.Thread(target=self._carry, args=arguments, daemon=True).start()
                self.connections += 1

    def _carry(self, stream, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                if stream in self._silent:
                    self.dropped_bytes += len(data)
                    continue
                self.flowing.wait()
                sink.sendall(data)
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
        self.closed.add(stream[0])
        with contextlib.suppress(OSError):
            if stream not in self._silent:
                sink.shutdown(socket.SHUT_RDWR)
