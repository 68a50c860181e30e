"""Tells which columns of a table of seeds are the id, the label and the weight."""

import re
from collections.abc import Sequence

import pyarrow as pa

from daskssl.errors import DataError, UsageError
from daskssl.io.ids import ID_NAMES, LIKE_AN_ID, without_idle_partitions
from daskssl.io.seeds.reviews import CHECKED
from daskssl.io.source import Source
from daskssl.io.tables.table import Rows, Table, plain_name
from daskssl.io.tables.values import is_blank, is_number, is_text, matches, plain

ROLE_NAMES = {"id": ID_NAMES, "label": ("label",), "weight": ("weight", "weights")}
"""The roles of the columns, in their usual order, each with the names that show it."""

_KNOWN_NAMES = {name for names in ROLE_NAMES.values() for name in names}
_UNNAMED_INDEX = r"|__.*__|Unnamed.*|index|level_0"
"""pandas and Dask save an index that has no name under the empty name, or one of these."""
_ZERO_OR_ONE = r"(?i)^([01](\.0+)?|true|false)$"
_MOST_ROWS_OF_TWO_NODES = 4
"""The nodes 0 and 1 and the labels 0 and 1 make only this many different seeds."""


def role_names(noun: str) -> dict[str, tuple[str, ...]]:
    """Return `ROLE_NAMES` for a table whose second column is called `noun`, such as "value"."""
    return {"id": ROLE_NAMES["id"], noun: (noun,), "weight": ROLE_NAMES["weight"]}


def _known_names(noun: str) -> set[str]:
    return {name for names in role_names(noun).values() for name in names}


def is_header(rows: Rows, *, ids_are_numbers: bool) -> bool:
    """Whether the first of some rows of text is the header of a table of seeds.

    `ids_are_numbers` says that the graph's nodes have no names, so that a word is no id.
    """
    ids = next((column for column in rows.columns if not is_blank(column).all()), rows.columns[0])
    has_known_name = rows.starts_with_any(_KNOWN_NAMES)
    numbers_below = rows.size > 2 and matches(ids[1:], r"^\d+$").all()
    if ids_are_numbers or numbers_below:
        # A cell such as "x1" may be a mistyped id, unless another cell names a column.
        first_id = ids[0].as_py()
        telling = first_id[:1] if has_known_name else first_id
        return not any(character.isdigit() for character in telling)

    # Where ids are text, one word of a header could be a node's name or a label. Two could not.
    cells = [plain_name(cell) for cell in rows.first_row()]
    has_third_column = len(cells) > 2
    word_for_weight = has_third_column and cells[-1] != "" and not re.search(r"\d", cells[-1])
    if word_for_weight or cells[0] in ("id", "node_id") or "label" in cells:
        return True
    if re.search(LIKE_AN_ID, ids[0].as_py()) and not matches(ids[1:], LIKE_AN_ID).any():
        return not any(cell in rows.columns[1][1:].to_pylist() for cell in rows.first_row()[1:2])
    has_hint = has_known_name or cells[1] in ("class", "type", "category")
    return has_hint and (has_third_column or cells[0] in ("node", "name"))


def warn_of_guesses(table: Table, source: Source, noun: str) -> list[str]:
    """Point out a header that may have been a seed, or a seed that may have been a header."""
    if not table.is_text or source.header is not None or source.select or not table.head.size:
        return []
    if source.id is not None:
        return []
    place = table.place_of_first_line()
    has_known_name = _known_names(noun).intersection(table.plain_names)
    is_sure = (
        has_known_name or re.search(LIKE_AN_ID, table.names[0]) or (table.index and table.width > 2)
    )
    if table.header and not is_sure:
        return [
            f"{place}: {table.header} was read as a header. If it is a seed, mend its id; if not, "
            f"name the columns id and {noun} to say so (or pass --header)."
        ]
    first = table.head.first_row()
    counts_columns = first in (["0", "1"], ["0", "1", "2"])
    if counts_columns and not matches(table.head.columns[1][1:], r"^\d+$").any():
        return [
            f"{place}: {first} was read as a seed. If it is the header that pandas writes for "
            "unnamed columns, remove it (or pass --header)."
        ]
    return []


def choose_columns(table: Table, source: Source, noun: str) -> list[int]:
    """Return the columns of the id, the label and any weight. The label is called `noun`."""
    if source.select:
        if len(source.select) not in (2, 3):
            raise UsageError(
                f"select is {source.select}. Name the columns of the id, the {noun} and any weight."
            )
        return [table.find(column) for column in source.select]
    used = [column for column in range(table.width) if not table.is_padding(column)]
    used = without_idle_partitions(table, used, _known_names(noun))
    if source.id is not None:
        return _beside_id(table, table.find(source.id), used, noun)
    data = [column for column in used if column not in table.index]
    header = [table.names[column] for column in data] if table.header else None
    refuse_indicators(table.name, header, [table.head.columns[column] for column in data])
    if len(used) < 2:  # The labels may all be empty in the first rows.
        used = list(range(min(2, table.width)))
    if not table.header:
        if len(used) > len(ROLE_NAMES):
            raise DataError(
                f"{table.name} has {len(used)} columns and no header. Keep only the id, the {noun} "
                "and any weight, add a header that names them, or pick them with select (--select)."
            )
        return used
    names = {column: table.header[column] for column in used}
    if table.index:
        names = _settle_index(table, names, noun)
    columns = list(names)
    return [columns[chosen] for chosen in choose_by_name(table.name, list(names.values()), noun)]


def _beside_id(table: Table, id_column: int, used: list[int], noun: str) -> list[int]:
    """Return the columns of a table in which the user has named that of the ids."""
    others = [column for column in used if column != id_column and column not in table.index]
    if not table.header and 0 < len(others) < len(ROLE_NAMES):
        return [id_column, *others]
    others = [column for column in others if table.plain_names[column] not in ID_NAMES]
    columns = [id_column, *others]
    header = ["id", *(table.names[column] for column in others)]
    return [columns[chosen] for chosen in choose_by_name(table.name, header, noun)]


def refuse_indicators(
    table_name: str, header: Sequence[object] | None, head: Sequence[pa.Array | pa.ChunkedArray]
) -> None:
    """Refuse a table with a 0/1 column for each label, judging by the `head` of each column.

    Two such columns would otherwise pass for the ids and the labels.
    """
    names = [plain_name(cell) for cell in header or ()]
    if "label" in names or len(head) < 2:
        return
    if names in ([], ["0", "1"], ["0", "1", "2"]):  # Any other column shows ids beside weights.
        is_indicator = len(head[0]) > _MOST_ROWS_OF_TWO_NODES and all(map(_is_zero_or_one, head))
    else:
        others = [
            cells for name, cells in zip(names, head, strict=True) if name not in _KNOWN_NAMES
        ]
        ids_would_repeat = len(head[0]) > 2
        is_indicator = ids_would_repeat and sum(map(_is_zero_or_one, others)) >= 2
    if is_indicator:
        raise DataError(
            f"{table_name} seems to have a 0/1 column for each label. Give a row of id and label "
            "for each 1 instead, as pandas's melt makes them. If two of its columns are the id and "
            "the label, name them so, or pick them with select (--select)."
        )


def _is_zero_or_one(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether all the values are 0 or 1, as numbers, truth values or text."""
    cells = plain(cells)
    if not (is_text(cells) or is_number(cells) or cells.type == pa.bool_()):
        return False
    return bool(matches(cells.cast(pa.string()), _ZERO_OR_ONE).all())


def _settle_index(table: Table, names: dict[int, str], noun: str) -> dict[int, str]:
    """Return the names of the columns in use, with a saved index dropped or called ``id``.

    Unless a column is named like ids, the index holds them if it has a name or no other column
    could. An unnamed index beside a label and another column stays, since either could be meant.
    """
    index = table.index[0]
    data_columns = {column: name for column, name in names.items() if column not in table.index}
    plain_names = [plain_name(name) for name in data_columns.values()]
    if any(name in ID_NAMES for name in plain_names):
        return data_columns
    besides_weights = [name for name in plain_names if name not in ROLE_NAMES["weight"]]
    if len(besides_weights) < 2 or not re.fullmatch(_UNNAMED_INDEX, table.names[index]):
        return {index: "id", **data_columns}
    return names if noun in table.plain_names else data_columns


def choose_by_name(table_name: str, header: Sequence[object], noun: str) -> list[int]:
    """Return where in a header the id, the label and any weight are.

    An id or a label that no name shows is the column that remains, or the two in that order.
    """
    names = [plain_name(cell) for cell in header]
    if names == ["0", "1", "2"]:  # These are pandas's names for unnamed columns.
        return [0, 1, 2]
    besides_ticks = [column for column, name in enumerate(names) if name != CHECKED]
    besides_weights = [c for c in besides_ticks if names[c] not in ROLE_NAMES["weight"]]
    if CHECKED in names and len(besides_weights) >= 2:  # Otherwise it is the label.
        chosen = choose_by_name(table_name, [header[column] for column in besides_ticks], noun)
        return [besides_ticks[column] for column in chosen]
    columns = {}
    for role, known_names in role_names(noun).items():
        present = [name for name in known_names if name in names]
        if present:
            columns[role] = names.index(present[0])
    like_ids = [column for column, cell in enumerate(header) if re.search(LIKE_AN_ID, str(cell))]
    is_pair = noun not in columns and len(names) - len(columns) == 2  # Those two go by order.
    if "id" not in columns and len(like_ids) == 1 and not is_pair:
        columns["id"] = like_ids[0]
    missing = [role for role in ("id", noun) if role not in columns]
    remaining = [column for column in range(len(names)) if column not in columns.values()]
    if missing:
        if len(remaining) != len(missing):
            raise DataError(
                f"{table_name} has the columns {list(header)!r:.200}, and it is not clear which is "
                f"the {missing[0]}. Name them id and {noun}, and weight if there is one; or pick "
                "them with select (--select)."
            )
        columns.update(zip(missing, remaining, strict=True))
    return [columns[role] for role in role_names(noun) if role in columns]
