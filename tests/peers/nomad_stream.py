"""Streams from a server with python-nomad, and prints each frame on a line.

python nomad_stream.py ADDRESS NAMESPACE INDEX [TOPIC]...
"""

import json
import sys

import nomad  # type: ignore[import-untyped]

address, namespace, index, *topics = sys.argv[1:]
client = nomad.Nomad(address=address, region="global", timeout=30)
thread, _stop, frames = client.event.stream.get_stream(index=int(index), topic=topics, namespace=namespace)
thread.daemon = True
thread.start()
while True:
    print(json.dumps(frames.get()), flush=True)
