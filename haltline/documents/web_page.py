"""A web page gives the text that a browser would show of it, with no script run and nothing fetched.

Libraries decode the page, apply its style sheets and lay out its text. In between, whatever carries a meaning that
plain text would lose is written out: ticks, choices, list numbers, cells, and raised or struck text.
"""

import re
from typing import Any

import css_inline
from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter
from w3lib.encoding import html_to_unicode

from haltline.documents import web_parts
from haltline.documents.document import Document, check_characters, unreadable

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_NEVER_SHOWN = {"head", "script", "style", "template", "datalist", "rp", "rt", "desc", "title", "metadata"}
_BLOCKS = {
    "address", "article", "aside", "blockquote", "caption", "center", "dd", "details", "dialog", "div", "dl", "dt",
    "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hgroup", "hr",
    "legend", "li", "main", "menu", "nav", "ol", "p", "search", "section", "summary", "table", "td", "th", "tr", "ul",
}  # fmt: skip
# With these options it writes no Markdown, and only joins or breaks lines where a browser would.
_PLAIN: dict[str, Any] = {
    "convert": ["div", "br"],
    "escape_asterisks": False,
    "escape_underscores": False,
    "wrap": True,
    "wrap_width": None,
}
_PICTURE_MARK = re.compile(r"\[picture[^\]]*\]")


def read(data: bytes) -> Document:
    encoding, markup = html_to_unicode(None, data)
    if "\0" in markup:
        raise unreadable("is not a web page, whatever its name says. Save it as one, or correct its name.")
    if _REPLACEMENT in markup and _REPLACEMENT.encode() not in data:
        raise unreadable(f"is not all in its encoding, {encoding}. Save it as UTF-8.", "not_text")
    text = text_of(markup)
    if not _PICTURE_MARK.sub("", text).strip():
        reason = "has no text outside its scripts and pictures. Open it in a browser, and save it as a PDF."
        raise unreadable(reason, "no_text")
    return Document("html", "text/html", [text])


def text_of(markup: str) -> str:
    # This also closes the tags that the page left open, as a browser does.
    page = BeautifulSoup(css_inline.inline(markup, load_remote_stylesheets=False), "html.parser")
    for element in page.find_all(True):
        if not element.decomposed and _is_hidden(element):
            element.decompose()
    for element in reversed(page.find_all(True)):  # so that each is rewritten after all that it holds
        _rewrite(element)
    text = MarkdownConverter(**_PLAIN).convert_soup(page)
    check_characters(len(text))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def _is_hidden(element: Tag) -> bool:
    style = _style(element)
    if element.name in _NEVER_SHOWN or (element.name == "dialog" and not element.has_attr("open")):
        return True
    if style.get("display", "none" if element.has_attr("hidden") else "") == "none":
        return True
    return style.get("visibility") in ("hidden", "collapse") or style.get("opacity") == "0"


def _rewrite(element: Tag) -> None:
    name, style = element.name, _style(element)
    if (text := web_parts.written_out(element)) is not None:
        element.string = text
    web_parts.label_children(element)
    is_struck = "line-through" in style.get("text-decoration", "") + style.get("text-decoration-line", "")
    if is_struck or name in ("s", "strike", "del"):
        _enclose(element, "[struck out: ", "]")
    if name == "sup" or style.get("vertical-align") == "super":
        _enclose(element, "^(", ")")
    elif name == "sub" or style.get("vertical-align") == "sub":
        _enclose(element, "_(", ")")

    display = style.get("display", "block" if name in _BLOCKS else "inline")
    if name == "pre" or style.get("white-space", "").startswith("pre"):
        element.name = "pre"
        element.wrap(Tag(name="div" if name == "pre" or display != "inline" else "span"))
    elif display == "inline" or name == "br":
        element.name = "br" if name == "br" else "span"
    elif display.startswith("inline"):
        element.name = "span"
        _enclose(element, " ", " ")
    else:
        element.name = "div"
    if display.endswith(("flex", "grid")):  # Its children stand apart, even with no space between them.
        for child in element.find_all(True, recursive=False):
            child.insert_after(" ")
    element["data-was"] = name


def _enclose(element: Tag, before: str, after: str) -> None:
    if element.get_text().strip():
        element.insert(0, before)
        element.append(after)


def _style(element: Tag) -> dict[str, str]:
    written = str(element.get("style", "")).lower().replace("!important", "")
    declarations = (each.partition(":") for each in written.split(";"))
    return {name.strip(): value.strip() for name, _, value in declarations}
