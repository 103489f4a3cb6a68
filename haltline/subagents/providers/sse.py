"""Server-sent events, split on bytes so that text that is not UTF-8 is an error and never a silent replacement."""


class Splitter:
    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False
        self.waiting = 0  # bytes of the event that is not yet whole

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if not chunk:
            return []
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk[skip:].splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line = []
        if rest:
            self._line.append(rest)
        self.waiting += len(chunk)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif line.startswith(b"error:"):  # as llama.cpp once sent them
                self._data.append(b'{"error":%s}' % line[6:])
            elif not line:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self.waiting = [], len(rest)
        return events

    def rest(self) -> bytes:
        """The data of a last event that no blank line ended. It may have been cut."""
        return b"".join(self.feed(b"\n\n\n"))
