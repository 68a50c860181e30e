"""The keys of a job file and their types."""

import difflib
from typing import Any

from daskssl.errors import UsageError

PATH, TEXT, WHOLE, NUMBER = "a path", "text", "a whole number", "a number"
SWITCH, LIST, ANY = "true or false", "text or a list", "anything"
_TYPES: dict[str, tuple[type, ...]] = {
    PATH: (str,),
    TEXT: (str,),
    WHOLE: (int,),
    NUMBER: (int, float),
    SWITCH: (bool,),
    LIST: (str, int, list),
}


def _each(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kind)


_READING = _each(TEXT, "separator encoding decimal") | {
    "select": LIST,
    "header": SWITCH,
    "max_bad_rows": WHOLE,
    "rejects": PATH,
}
KEYS = {
    "": _each(PATH, "graph result report scratch")
    | {"memory": ANY, "scheduler": TEXT, "workers": WHOLE},
    "build": _each(PATH, "features neighbors")
    | _each(TEXT, "edges symmetrize solver weights metric kernel search")
    | _each(WHOLE, "k b")
    | _each(NUMBER, "radius sigma p recall")
    | {"id_column": LIST, "keep_features": SWITCH}
    | _READING,
    "import": _each(PATH, "edges nodes")
    | _each(TEXT, "symmetrize repeats self_loops")
    | {"prune": WHOLE}
    | _READING,
    "label": _each(PATH, "seeds similarity probabilities")
    | _each(TEXT, "method schedule heuristic solver")
    | _each(NUMBER, "mu mu1 mu2 mu3 mu4 beta tol threshold")
    | _each(WHOLE, "top_k max_iter iterations folds")
    | _each(SWITCH, "normalize_seeds warm_start")
    | {"balance": ANY, "unlabeled": LIST}
    | _READING,
    "evaluate": {"gold": PATH, "unlabeled": LIST}
    | _each(NUMBER, "min_accuracy min_coverage")
    | _READING,
    "export": _each(PATH, "out page") | _each(WHOLE, "ranks per_label"),
}
_REQUIRED = {"": "graph", "build": "features", "import": "edges", "label": "seeds"}


def check_keys(table: dict[str, Any], section: str = "") -> None:
    known, where = KEYS[section], f"in [{section}]" if section else "at the top"
    for key, value in table.items():
        if not section and key in KEYS and key:
            if not isinstance(value, dict):
                raise UsageError(f"{key} is {value!r:.60}. Make it a section, headed [{key}].")
            check_keys(value, key)
        elif key not in known:
            raise UsageError(f"{key!r} {where} is not known. {_suggestion(key, section)}")
        elif known[key] != ANY and (type(value) not in _TYPES[known[key]] or value == ""):
            raise UsageError(f"{key} {where} is {value!r:.60}. Give {known[key]}.")
    if section in _REQUIRED and _REQUIRED[section] not in table:
        raise UsageError(f"{_REQUIRED[section]} is missing {where}. Give its path.")


def _suggestion(key: str, section: str) -> str:
    names = [*KEYS[section], *(name for name in KEYS if name and not section)]
    if homes := [
        f"in [{name}]" if name else "above the first section" for name in KEYS if key in KEYS[name]
    ]:
        return f"It belongs {' or '.join(homes)}."
    if close := difflib.get_close_matches(key.lower(), names, 1):
        return f"Did you mean {close[0]!r}?"
    return f"The keys there are {', '.join(sorted(names))}."
