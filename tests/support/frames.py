"""Bedrock answers in binary frames."""

import base64
import json
import struct
import zlib

from lab import Raw


def frame(headers, payload):
    """AWS's event stream: two lengths and their checksum, text headers, the payload, and a checksum of it all."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    payload = json.dumps({"bytes": base64.b64encode(event.encode()).decode(), "p": "abcd"}).encode()
    return frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def binary(*frames):
    headers = {"content-type": "application/vnd.amazon.eventstream", "x-amzn-RequestId": "aws-7"}
    return Raw(200, list(frames), headers)
