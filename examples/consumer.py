"""Prints each event of a consumer at least once, and goes on where it stopped: python3 consumer.py NAME [QUERY]

It takes the server from ANNALS_ADDR and the token from ANNALS_TOKEN, and needs only the standard library.
"""

import json
import os
import sys
import time
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

ADDRESS = os.environ.get("ANNALS_ADDR", "http://127.0.0.1:4650")
READER = f"python-{uuid.uuid4().hex[:8]}"


def call(method: str, route: str) -> dict[str, Any]:
    """Tries again while the server is away or busy, or another reader has the lease."""
    headers = {"X-Nomad-Token": os.environ.get("ANNALS_TOKEN", "")}
    while True:
        try:
            request = Request(f"{ADDRESS}/v1/consumers/{route}", method=method, headers=headers)
            with urlopen(request, timeout=60) as answer:
                body: dict[str, Any] = json.load(answer)
                return body
        except HTTPError as error:
            text = error.read().decode(errors="replace")
            if error.code not in (429, 502, 503, 504) and "has another reader" not in text:
                sys.exit(f"annals answers {error.code}: {text}")
        except OSError as error:
            print(f"trying again: {error}", file=sys.stderr)
        time.sleep(1)


def handle(frame: dict[str, Any], event: dict[str, Any]) -> None:
    """Your own work goes here. After a crash it can get an event again, which the position tells."""
    print(json.dumps([frame["Position"], event["Topic"], event["Type"], event["Key"]]), flush=True)


def main(name: str, query: str = "") -> None:
    call("PUT", f"{name}?{quote(query, safe='&=')}")
    while True:
        page = call("POST", f"{name}/fetch?reader={READER}&wait=5s&lease=10s")
        for frame in page["Batches"]:
            for event in frame["Events"]:
                handle(frame, event)
        call("POST", f"{name}/ack?reader={READER}&position={page['Next']}&lease=10s")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
