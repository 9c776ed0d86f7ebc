"""Turns that are not stored as a list: flattened keys, or the nodes of a tree."""

import re
from dataclasses import replace
from typing import Any

from probeworthy.data.paths import search_path
from probeworthy.data.table import Row, Table, to_row

_INDEXED_KEY = re.compile(r"(.+?)\.(\d{1,6})\.(?:message\.)?(.+)")


def linearize_trees(table: Table) -> Table:
    """Return `table` with each tree of turns (a ChatGPT export) reduced to its current branch."""
    if not {"mapping", "current_node"} <= table.fields.keys():
        return table
    rows: dict[int, Row] = {}
    for number, row in table.rows.items():
        nodes, node_id, turns = dict(to_row(row.get("mapping"))), row.get("current_node"), []
        while isinstance(node := nodes.pop(str(node_id), None), dict):
            turns.append(node.get("message"))
            node_id = node.get("parent")
        # An export has empty system turns, which would replace the model's system prompt.
        turns = [turn for turn in turns[::-1] if search_path("content.parts", turn) != [""]]
        rows[number] = {key: row[key] for key in row if key != "mapping"} | {"messages": turns}
    notice = "turns that were edited or regenerated are read in their current version only."
    return replace(table, rows=rows, document=None, notices=(*table.notices, notice))


def unflatten_turns(table: Table) -> Table:
    """Return `table` with each family of keys like `gen_ai.prompt.0.role` as one list of turns."""
    matches = [(_INDEXED_KEY.fullmatch(f.keys[-1]), f) for f in table.fields.values()]
    role_fields = [(match[1], field) for match, field in matches if match and match[3] == "role"]
    if not role_fields:
        return table
    prefixes = {prefix for prefix, _ in role_fields}
    depth = max(len(field.keys) for _, field in role_fields)
    return replace(
        table, rows={n: _unflatten_object(row, prefixes, depth) for n, row in table.rows.items()}
    )


def _unflatten_object(row: Row, prefixes: set[str], depth: int) -> dict[str, Any]:
    result: dict[str, Any] = {}
    turns: dict[tuple[str, int], dict[str, Any]] = {}
    for key, value in row.items():
        match = _INDEXED_KEY.fullmatch(str(key))
        if not match or match[1] not in prefixes:
            is_nested = depth > 1 and isinstance(value, dict)
            result[key] = _unflatten_object(value, prefixes, depth - 1) if is_nested else value
        elif value not in (None, ""):
            turn = turns.setdefault((match[1], int(match[2])), {})
            # The turn's own lists are flattened too: `tool_calls.0.function.name`.
            if inner := _INDEXED_KEY.fullmatch(match[3]):
                items = turn.setdefault("parts" if inner[1] == "contents" else inner[1], {})
                if isinstance(items, dict):
                    items.setdefault(int(inner[2]), {})[inner[3].rpartition(".")[2]] = value
            else:
                turn[match[3]] = value
    for (prefix, _), turn in sorted(turns.items()):
        for name in ("parts", "tool_calls"):
            if isinstance(turn.get(name), dict):
                turn[name] = list(turn[name].values())
        if not isinstance(result.get(prefix), list):
            result[prefix] = []
        result[prefix] = [*result[prefix], turn]
    return result
