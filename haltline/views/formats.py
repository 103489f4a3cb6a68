"""The extension of a file decides its format, so that no file's name misstates what it holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

from haltline.protocol.errors import Refused

ExportFormat = Literal["jsonl", "csv", "xlsx", "parquet"]
ReportFormat = Literal["html", "markdown"]
F = TypeVar("F", bound=str)

# The first format of each is its default.
EXPORTS: dict[str, ExportFormat] = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".xlsx": "xlsx", ".parquet": "parquet"
}  # fmt: skip
REPORTS: dict[str, ReportFormat] = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}

# Other programs would open these as what they are not. An extension such as .txt or .tmp promises nothing.
_OF_OTHER_FORMATS = {
    *EXPORTS, *REPORTS, ".json", ".tsv", ".xls", ".xlsm", ".ods", ".xml", ".yaml", ".yml", ".pdf", ".doc", ".docx",
    ".pptx", ".png", ".db", ".sqlite", ".arrow", ".feather", ".gz", ".zip", ".bz2", ".xz", ".zst",
}  # fmt: skip


def choose(formats: Mapping[str, F], asked: F | None, file: Path | None) -> F:
    extension = file.suffix.lower() if file else ""
    if own := formats.get(extension):
        if asked and asked != own:
            raise Refused(f"{file} would be {own} by its name, but --format says {asked}. Change one of the two")
        return own
    if extension in _OF_OTHER_FORMATS or (extension and not asked):
        advice = f"End its name in one of {', '.join(formats)}"
        if extension not in _OF_OTHER_FORMATS:
            advice += ", or give --format"
        raise Refused(f"{file} was not written, because this command has no {extension} format. {advice}")
    return asked or next(iter(formats.values()))
