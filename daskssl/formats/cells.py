"""How one value is spelled in a text table."""

import re

_FORMULA = r"'*\s*[=+\-@\t\r]"
_NUMBER = r"'*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def _looks_like_formula(text: str) -> bool:
    return bool(re.match(_FORMULA, text)) and not re.fullmatch(_NUMBER, text)


def guard_formula(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run. `unguard_formula` undoes it."""
    return f"'{text}" if _looks_like_formula(text) else text


def unguard_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _looks_like_formula(text) else text


def quote(text: str, separator: str) -> str:
    """Quote where needed. Some spreadsheets split a CSV file at semicolons and tabs too."""
    special = '"\r\n\t' + (",;" if separator == "," else "")
    if text != text.strip() or any(character in text for character in special):
        return '"' + text.replace('"', '""') + '"'
    return text
