"""The fields that an expression reads are found from its syntax, without running it."""

from jinja2 import nodes

from haltline.briefs.quoted import EACH

Path = tuple[str, ...]  # "result" or "item", and then the steps, of which EACH stands for any element

_GATHERED = "\0"  # As the last step, it makes a list of the values at the path before it.
_KEEP_THE_ELEMENTS = {"select", "reject", "selectattr", "rejectattr", "sort", "unique", "reverse", "list"}
_KEEP_THE_VALUE = {"default", "d"}
_PICK_AN_ELEMENT = {"first", "last", "min", "max"}
_PLACE_OF_ATTRIBUTE = {
    "sum": 0,
    "selectattr": 0,
    "rejectattr": 0,
    "join": 1,
    "unique": 1,
    "min": 1,
    "max": 1,
    "sort": 2,
}


def paths_read(tree: nodes.Expr) -> list[Path]:
    """They come in the order of the text. A path that only leads to a longer one is left out."""
    found: dict[Path, None] = {}
    _follow(tree, found)
    return [path for path in found if not any(other != path and other[: len(path)] == path for other in found)]


def _follow(node: nodes.Node, found: dict[Path, None]) -> Path | None:
    """The answer says where the node's value comes from, if that is known."""
    inner = [_follow(child, found) for child in node.iter_child_nodes()]
    source = inner[0] if inner else None
    path: Path | None = None
    if isinstance(node, nodes.Name) and node.name in ("result", "item"):
        path = (node.name,)
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr) and source:
        found.pop(source, None)  # Its last step was the name of a method.
        if node.node.attr == "get" and node.args:
            path = _element(source[:-1], node.args[0])
        elif node.node.attr == "values":
            path = (*source[:-1], EACH, _GATHERED)
    elif isinstance(node, nodes.Getattr) and source:
        path = (*source, node.attr)
    elif isinstance(node, nodes.Getitem) and source:
        path = source if isinstance(node.arg, nodes.Slice) else _element(source, node.arg)
    elif isinstance(node, nodes.Filter) and source:
        path = _filtered(node, source, found)
    if path:
        found[_plain(path)] = None
    return path


def _filtered(node: nodes.Filter, source: Path, found: dict[Path, None]) -> Path | None:
    element = _element(source)
    named = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
    if (place := _PLACE_OF_ATTRIBUTE.get(node.name)) is not None:
        named += node.args[place : place + 1]
    for attribute in named:
        if isinstance(attribute, nodes.Const):
            field = (*element, *str(attribute.value).split("."))
            found[_plain(field)] = None
            if node.name == "map":
                return (*field, _GATHERED)
    if node.name in _PICK_AN_ELEMENT:
        return element
    return source if node.name in _KEEP_THE_ELEMENTS | _KEEP_THE_VALUE else None


def _element(source: Path, index: nodes.Expr | None = None) -> Path:
    if source[-1] == _GATHERED:
        return source[:-1]
    return (*source, str(index.value) if isinstance(index, nodes.Const) else EACH)


def _plain(path: Path) -> Path:
    return tuple(step for step in path if step != _GATHERED)
