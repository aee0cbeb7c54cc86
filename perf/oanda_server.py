"""A local mock of OANDA. Its pages are serialised in advance, so that only the client is timed."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd

from hdpbench.prices.oanda import PAGE_SIZE

START = "2020-01-01"


@contextmanager
def serve_candles(count):
    """The URL of a server that sends `count` minute candles from `START`, once."""
    prices = {"o": "1.10000", "h": "1.10020", "l": "1.09990", "c": "1.10010"}
    times = pd.date_range(START, periods=count + 1, freq="min").strftime("%Y-%m-%dT%H:%M:%S.000000000Z")
    candles = [{"time": time, "complete": True, "volume": 7, "mid": prices} for time in times]
    candles[-1]["complete"] = False  # the present, at which a download ends
    pages = [
        json.dumps({"candles": candles[n : n + PAGE_SIZE]}).encode()
        for n in range(0, len(candles), PAGE_SIZE)
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages.pop(0))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
