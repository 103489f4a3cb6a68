"""Server-sent events are split as bytes, so that text that is not UTF-8 is an error and never a silent replacement."""

SHORT = 20  # bytes. Longer data is no keep-alive, unless it is a comment
_KEEP_ALIVES = {b"", b"{}", b"null", b"ping", b"keepalive", b"keep-alive", b"heartbeat"}


def is_keep_alive(data: bytes) -> bool:
    """Some servers send these as data, where a comment would do. So does a proxy that wraps each line as data."""
    return data.startswith(b":") or (len(data) < SHORT and data.strip(b' \t\n"[]').lower() in _KEEP_ALIVES)


class Splitter:
    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False
        self.waiting = 0  # bytes of the event that is not yet whole

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):  # the second half of a line break that is already counted
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        rest = b""
        if not chunk.endswith((b"\n", b"\r")):
            rest = lines.pop()
        if lines and self._unfinished_line:
            lines[0] = b"".join([*self._unfinished_line, lines[0]])
            self._unfinished_line = []
        if rest:
            self._unfinished_line.append(rest)
        self.waiting += len(chunk)
        events, data = [], self._data
        for line in lines:
            if not line:
                if event := b"\n".join(data):
                    events.append(event)
                data.clear()
                self.waiting = len(rest)
            elif (start := line[:6]) == b"event:":  # the data names the event too
                continue
            elif start == b"data: ":
                data.append(line[6:])
            elif start[:5] == b"data:":
                data.append(line[5:])
            elif start == b"error:":  # as llama.cpp once sent them
                data.append(b'{"error":%s}' % line[6:])
        return events

    def rest(self) -> bytes:
        """A last event that no blank line ended still gives its data, which may have been cut."""
        if not (self._unfinished_line or self._data):
            return b""
        return b"".join(self.feed(b"\n\n\n"))
