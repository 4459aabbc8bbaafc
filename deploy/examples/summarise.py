"""A service that asks Penstock itself. It reserves before its work, and settles after it.

python3 summarise.py 9000 http://127.0.0.1:8080/json
curl -i http://127.0.0.1:9000 -H 'x-api-key: k-1' -d 'A long text. And more of it.'
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

PORT, PENSTOCK = int(sys.argv[1]), sys.argv[2]
ESTIMATE = 1000


def ask(key: str, value: str, cost: int) -> Any:
    """Returns Penstock's verdict on one descriptor. Raises OSError if there is none."""
    descriptor = {"entries": [{"key": key, "value": value}], "hitsAddend": cost}
    request = json.dumps({"domain": "shop", "descriptors": [descriptor]})
    try:
        with urlopen(PENSTOCK, request.encode(), timeout=2) as answer:
            return json.load(answer)
    except HTTPError as answer:
        if answer.code != 429:
            raise
        return json.load(answer)


def summarise(text: str) -> tuple[str, int]:
    """Stands for the real work. Returns its result, and the tokens that it took."""
    return text.partition(".")[0] + ".", len(text.split())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            verdict = ask("tokens", self.headers.get("x-api-key", ""), ESTIMATE)
        except OSError:
            return self.reply(503, "Try again later.", {})
        if verdict["overallCode"] != "OK":
            return self.reply(429, "Over the limit.", verdict)

        tokens = 0
        try:
            summary, tokens = summarise(body.decode())
            self.reply(200, summary, verdict)
        except UnicodeDecodeError:
            self.reply(400, "That is no text.", verdict)
        finally:
            # Work that failed is settled too, or its estimate would stay spent.
            # A caller whom a grant allows has no receipt.
            for receipt in verdict.get("dynamicMetadata", {}).get("receipts", {}).values():
                ask("penstock.receipt", receipt, tokens)

    def reply(self, status: int, text: str, verdict: Any) -> None:
        self.send_response(status)
        for header in verdict.get("responseHeadersToAdd", []):
            self.send_header(header["key"], header["value"])
        self.end_headers()
        self.wfile.write(text.encode())


ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
