"""Checks the chain of hashes of an export, without annals: annals export | python3 verify.py"""

import hashlib
import json
import sys

DECODER = json.JSONDecoder()


def field(value: str | int | bytes | None) -> bytes:
    if not isinstance(value, bytes):
        value = (value if isinstance(value, str) else json.dumps(value)).encode()
    return len(value).to_bytes(8, "big") + value


def main() -> None:
    position, previous = 0, "0" * 64
    erased: set[tuple[int, int]] = set()
    for number, raw in enumerate(sys.stdin.buffer):
        line = raw.decode()
        frame = json.loads(line)
        if number == 0 and frame["Position"] > 1:
            position, previous = frame["Position"] - 1, frame["PrevHash"]
        header = ["Position", "Source", "Epoch", "Index", "Time", "RecordedAt", "System", "Actor"]
        fields = [frame[name] for name in header] + [len(frame["Events"])]
        end = 0
        for place, event in enumerate(frame["Events"]):
            # The payload counts as it is written. Inside a string, these quotes would be escaped.
            start = line.index(',"Payload":', end) + len(',"Payload":')
            payload, end = DECODER.raw_decode(line, start)
            if json.dumps(payload) != json.dumps(event["Payload"]):
                sys.exit(f"position {position + 1} is not as annals writes a frame")
            keys = event["FilterKeys"]
            fields += [event[name] for name in ["Topic", "Type", "Key", "Namespace"]]
            fields += [None] if keys is None else [len(keys), *keys]
            if "Erased" in event and payload is None:
                erased.add((frame["Position"], place))
                fields += [event["Index"], bytes.fromhex(event["Erased"])]
            else:
                fields += [event["Index"], hashlib.sha256(line[start:end].encode()).digest()]
            notice = (frame["Source"], frame["System"], event["Topic"], event["Type"])
            if notice == ("annals", True, "Erasure", "Erased") and payload is not None:
                erased -= {(at, number) for at, number in payload["Events"]}
        digest = hashlib.sha256(b"\x01" + bytes.fromhex(previous) + b"".join(map(field, fields))).hexdigest()
        position += 1
        if (frame["Position"], frame["PrevHash"], frame["Hash"]) != (position, previous, digest):
            sys.exit(f"the chain breaks at position {position}")
        previous = digest
    if position == 0:
        sys.exit("there is no frame")
    if erased:
        sys.exit(f"no erasure accounts for the missing payload at position {min(erased)[0]}")
    print(position, previous)


if __name__ == "__main__":
    main()
