from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

import msgspec

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.documents import MARKUP, Kind, kind_of
from haltline.documents.other_files import is_another_document, is_text_in_another_encoding, why_not_read
from haltline.planner.inputs import prompt
from haltline.protocol import limits, paths
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.texts import as_shown, as_text
from haltline.workspace.leftovers import is_litter
from haltline.workspace.read import Files, Found


@dataclass
class Shown:
    writable: bool
    listed: bool = False  # the prompt has only their names
    by_agent: bool = False  # a coding agent opens them itself, so they need not be text
    takes_all: bool = False  # It is for an extraction, whose answer would be wrong if a document were left out.
    texts: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    documents: dict[str, None] = field(default_factory=dict)  # their paths, in order. They are not read here
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # those of the notes that a person should hear too
    size: int = 0
    stored: tuple[str, ...] | None = None  # the digests of its parts, once they are in the ledger

    @classmethod
    def empty(cls, brief: Brief, *, writable: bool) -> "Shown":
        return cls(writable, brief.lists_files, brief.agent is not None, brief.is_extraction and not brief.lists_files)

    def add(self, path: str, data: bytes, *, named: bool) -> None:
        """A file that the plan names must be text. One that a folder or a glob brought along may be left out."""
        # A PDF may be valid UTF-8 by chance, but its source is of no use to a model.
        is_document = kind_of(path) not in (None, *MARKUP)
        if (is_document and not self.writable) or (text := as_text(data)) is None:
            if self.by_agent:
                return
            is_unread = is_another_document(path) or (is_text_in_another_encoding(data) and not is_document)
            if named or (self.takes_all and is_unread):
                why = "is a document, which a model cannot edit" if is_document else why_not_read(path, data)
                raise Faulted("bad_input", "not_text", f"{path} {why}")
            hint = f"; to show it, name it by its path or by a glob that ends in {PurePosixPath(path).suffix}"
            self.leave_out(f"{path} is not text", hint if is_document and not self.writable else "")
            return
        self.texts[path] = text
        self.digests[path] = digest(data)
        if not self.listed:
            self.size += len(data)
            check_size(self.size)

    def leave_out(self, why: str, hint: str = "") -> None:
        if not self.listed:  # there may be thousands, and the tools say so of any that the model asks for
            self.notes.append(f"{why}, and is not shown.")
        self.left_out.append(f"{why}, and is not shown{hint}")

    @cached_property
    def parts(self) -> list[str]:
        if self.listed:
            return [self.list_of(list(self.texts))] if self.texts else []
        return [prompt.file(path, text, writable=self.writable) for path, text in self.texts.items()]

    def list_of(self, names: Sequence[str]) -> str:
        return prompt.file_list(names, writable=self.writable, by_agent=self.by_agent)

    @cached_property
    def names(self) -> str:
        """The digest covers as many names as a list shows, and whether the list is cut."""
        return digest_of(sorted(list(self.texts)[: prompt.MOST_LISTED]), len(self.texts) > prompt.MOST_LISTED)

    @cached_property
    def digest_map(self) -> bytes:
        return msgspec.json.encode(self.digests, order="sorted")

    @cached_property
    def digest(self) -> str:
        return digest(self.digest_map)

    def digest_as_seen(self, shown_elsewhere: "Shown") -> str:
        """This digest is blind to what a model does not see: CRLF, a byte order mark, and a file's second copy."""
        if not self._digests_once_plain and self.texts.keys().isdisjoint(shown_elsewhere.texts):
            return self.digest
        digests = self.digests | self._digests_once_plain
        once = {path: name for path, name in digests.items() if path not in shown_elsewhere.texts}
        return digest(msgspec.json.encode(once, order="sorted"))

    @cached_property
    def _digests_once_plain(self) -> dict[str, str]:
        return {path: digest(as_shown(text).encode()) for path, text in self.texts.items() if as_shown(text) != text}

    @cached_property
    def least_tokens(self) -> int:
        return sum(map(least_tokens, self.parts if self.listed else self.texts.values()))


NOTHING = Shown(writable=False, stored=())


def check_size(size: int) -> None:
    if size > limits.SHOWN_BYTES:
        message = f"what the unit is shown passes the limit of {limits.SHOWN_BYTES // limits.MB} MB"
        raise Faulted("bad_input", "too_large", f"{message}; name fewer files, or set inline: false")


def allowed_files(files: Files, allowed: Sequence[str], unit: Unit) -> Shown:
    shown = Shown.empty(unit.brief, writable=True)
    for entry in allowed:
        _gather(files, _writable(files, entry, unit), entry, shown)
    return shown


def _writable(files: Files, entry: str, unit: Unit) -> Found:
    if not files.is_direct(start := paths.fixed_part(entry)):
        where = files.real(start)
        hint = f'allow "{where}" instead' if where else "it leads outside the workspace"
        raise Faulted("bad_input", "link", f"{start} is, or lies behind, a link; {hint}")
    found = files.find_allowed(entry)
    return found._replace(files=[path for path in found.files if not unit.guards(path)])


def editable_text(files: Files, path: str) -> str | None:
    """A file that is missing, or that no model would be shown to change, gives None."""
    if paths.objection(path) or not files.is_direct(path) or files.is_withheld(path):
        return None
    data = files.read(path)
    return None if data is None or kind_of(path) not in (None, *MARKUP) else as_text(data)


def context_files(files: Files, patterns: Sequence[str], may_be_written: Callable[[str], bool], brief: Brief) -> Shown:
    shown = Shown.empty(brief, writable=False)
    matches = [(pattern, _find(files, pattern)) for pattern in patterns]
    for pattern, found in matches:  # first, so that a folder does not leave out what a later entry names
        _take_documents(found, pattern, brief, shown)
    for pattern, found in matches:
        if not found.files:
            if not may_be_written(pattern):
                if found.passed_over:
                    raise Faulted("bad_input", "unreadable", found.passed_over[0])
                raise Faulted("bad_input", "missing", f'nothing matches the context file "{pattern}"')
            shown.notes.append(f"{pattern} does not exist.")
        _gather(files, found, pattern, shown)
    return shown


def unsendable(files: Files, entry: str, unit: Unit, *, writable: bool) -> Iterator[str]:
    """Every reason why the entry cannot be sent is given, where gathering stops at the first."""
    try:
        found = _writable(files, entry, unit) if writable else _find(files, entry)
    except Faulted as error:
        yield str(error)
        return
    for path in found.files:
        one, shown = Found([path], []), Shown.empty(unit.brief, writable=writable)
        _take_documents(one, entry, unit.brief, shown)
        try:
            _gather(files, one, entry, shown)
        except Faulted as error:
            yield str(error)


def kind_for(brief: Brief, path: str) -> Kind | None:
    """The brief reads the file as a document of this kind. With None, it is shown as the text that it is."""
    kind = kind_of(path)
    if kind in MARKUP and brief.keys.documents == "source":
        return None
    if kind == "html" and (brief.lists_files or not brief.is_extraction):
        return None
    return kind


def _find(files: Files, pattern: str) -> Found:
    found = files.find(pattern)
    return found._replace(files=[path for path in found.files if path == pattern or not is_litter(path)])


def _take_documents(found: Found, entry: str, brief: Brief, shown: Shown) -> None:
    """An entry takes a document by its path, or by a glob that ends in its extension.

    An extraction takes those of any folder or glob too, except for images.
    """
    if shown.writable:  # a document cannot be edited
        return
    names_them = kind_of(entry.replace("*", "x")) is not None
    for path in found.files if names_them or brief.is_extraction else ():
        kind = kind_for(brief, path)
        is_named = names_them and (path == entry or paths.is_glob(entry))
        if kind and (is_named or (brief.is_extraction and kind != "image")):
            shown.documents[path] = None


def _gather(files: Files, found: Found, entry: str, shown: Shown) -> None:
    for why in found.passed_over:
        shown.leave_out(why)
    for path in found.files:
        if path in shown.texts or path in shown.documents:
            continue
        if files.is_withheld(path):  # a row may have filled its name into a path
            raise Faulted("bad_input", "credential", f"{path} may hold secrets, and the plan itself does not name it")
        try:
            data = files.read(path)
        except Faulted as error:
            if error.fault.cause == "too_large" and shown.by_agent:
                continue
            if not shown.listed or path == entry or error.fault.cause != "too_large":
                raise
            shown.leave_out(str(error))  # a large folder may well hold a file that no tool could read
            continue
        if data is not None:
            shown.add(path, data, named=path == entry)
