"""Finds the turns that an agent has abandoned, as by a rewind, in a log whose records name their parent."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rolloutd.jsonline import as_text, glance


class _Node(NamedTuple):
    line: int
    parent: str
    is_prompt: bool


def lines_left_in_tree(
    lines: Iterable[bytes], id_key: str, parent_key: str, is_prompt: Callable[[dict[str, Any]], bool]
) -> set[int]:
    """Return the numbers of the lines that the agent no longer sends when it resumes.

    It sends the last record and its ancestors. A branch counts as left from its first prompt on, since
    parallel tool calls make short branches too. Where the chain is broken, nothing before it is judged.
    """
    nodes, last = dict[str, _Node](), ""
    for number, record in enumerate(map(glance, lines), 1):
        name = as_text(record.get(id_key))
        if name and name not in nodes and parent_key in record and not record.get("isSidechain"):
            parent = as_text(record[parent_key]) or as_text(record.get("logicalParentUuid"))
            nodes[name] = _Node(number, parent, is_prompt(record))
            last = name if "message" in record else last
    current = set[str]()
    while last in nodes and last not in current:
        current.add(last)
        last = nodes[last].parent
    attached, left = set(current), set[str]()
    for name, node in nodes.items():
        if name not in current and node.parent in attached:
            attached.add(name)
            left.update([name] if node.is_prompt or node.parent in left else [])
    return {nodes[name].line for name in left}
