"""No registry has haltline, so whoever asks one for that name gets nothing, or a stranger's package."""

import re

import pytest
from project import REPOSITORY

_INSTALLERS = r"(?:pip3?|pipx|uv|poetry|pdm|conda|mamba|brew)(?: tool| pip)? (?:install|add)|uvx|pipx run|uv tool run"
BY_NAME = re.compile(
    rf"""(?:{_INSTALLERS}|--with|--from)(?: -[\w-]+)* \\?["']?haltline(?![\w/-])"""
    r"|(?<![\w/])haltline(?:\[|[=>~]=)"
    r"|haltline[^.]{0,40}listed in `?requirements"
)


def texts(*patterns):
    for pattern in patterns:
        for file in REPOSITORY.glob(pattern):
            if file.is_file() and file.suffix != ".pyc":
                yield str(file.relative_to(REPOSITORY)), " ".join(file.read_text(errors="replace").split())


@pytest.mark.parametrize(
    "advice", ["pip install -U haltline", "the extra haltline[{name}]", "uvx haltline demo", "uv add 'haltline'"]
)
def test_such_advice_is_recognised(advice):
    assert BY_NAME.search(advice)


def test_no_message_or_page_has_haltline_installed_by_its_name():
    everything = dict(texts("*.md", "docs/**/*", "examples/**/*", "haltline/**/*"))
    assert "docs/ci.md" in everything
    assert {name: found[0] for name, text in everything.items() if (found := BY_NAME.search(text))} == {}


def test_one_function_words_the_advice():
    advising = [name for name, text in texts("haltline/**/*.py") if re.search(r"(pip|tool) install", text)]
    assert advising == ["haltline/protocol/errors.py"]
