"""Three names are made of two parts. They are stored and printed as plain text, and taken apart only here."""

from typing import NamedTuple, Self


class UnitId(NamedTuple):
    """The id is `brief`, or `brief:key` for an item of a for_each. A key may hold colons, and a brief's id may not."""

    brief: str
    key: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        brief, _, key = text.partition(":")
        return cls(brief, key)

    def __str__(self) -> str:
        return f"{self.brief}:{self.key}" if self.key else self.brief


class ModelId(NamedTuple):
    """The id is `provider/name`. The name may hold more slashes, and it is empty if the text had none."""

    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        provider, _, name = text.partition("/")
        return cls(provider, name)

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}"


class ToolId(NamedTuple):
    """The id is `server/name`, where the name `*` stands for all of the server's tools."""

    server: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        server, _, name = text.partition("/")
        return cls(server, name)

    def __str__(self) -> str:
        return f"{self.server}/{self.name}"
