"""Sends CloudEvents to a URL in each mode, as the SDK for Python writes them, and prints each receipt."""

import sys
from datetime import UTC, datetime
from urllib.request import ProxyHandler, Request, build_opener

from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion, http

ATTRIBUTES = {"type": "com.example.payment.declined", "source": "/shop", "subject": "order 1", "region": "eu"}


def event(number: int) -> CloudEvent:
    own = {"id": str(number), "time": datetime(2026, 12, 25, 5, tzinfo=UTC), "datacontenttype": "application/json"}
    return CloudEvent(ATTRIBUTES | own | {"specversion": "1.0"}, {"amount": number})


def older_event(number: int) -> http.CloudEvent:
    """One of the interface that the SDK had before version 2, which sends JSON without a type."""
    return http.CloudEvent(ATTRIBUTES | {"id": str(number), "time": "2026-12-25T05:00:00Z"}, {"amount": number})


def send(headers: dict[str, str], body: bytes) -> None:
    with build_opener(ProxyHandler({})).open(Request(sys.argv[1], body, headers)) as answer:
        print(answer.read().decode().strip())


for message in [to_structured_event(event(1)), to_binary_event(event(2))]:
    send(message.headers, message.body)
# The SDK has no batched mode of its own: a batch is an array of its structured events.
batch = b",".join(JSONFormat().write(event(number)) for number in [2, 3, 4])
send({"content-type": "application/cloudevents-batch+json"}, b"[" + batch + b"]")
send(*conversion.to_structured(older_event(5)))
send(*conversion.to_binary(older_event(6)))
