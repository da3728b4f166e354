"""Tables of keys and numbers, as people type them."""

import difflib
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

type Table = dict[str, Any]
type Reader = Callable[[str, Any], Any]
"""From the name of a number and the number as typed, to its value."""

MAX_BYTES = 2**24  # Room for the largest discrete prior, at 80 characters for each number.

_DECIMAL = r"(?:\d+(?:_\d+)*(?:\.(?:\d+(?:_\d+)*)?)?|\.\d+)(?:[eE][+-]?\d{1,4})?"
_NUMBER = re.compile(rf"([+-]?{_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")
_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan)", re.IGNORECASE)
_TEXT_OR_FRACTION = re.compile(
    rf"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*)|(?<![\w.])([+-]?{_DECIMAL}[ \t]*/[ \t]*{_DECIMAL})"""
)


def read_table(path: Path) -> Table:
    """The table in a TOML or JSON file, with its keys folded and its decimals left as text."""
    suffix = path.suffix.lower()
    if suffix not in (".toml", ".json"):
        raise ValueError(f"{path}: a problem file's name must end in .toml or .json")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: a problem file may hold at most {MAX_BYTES >> 20} MiB")
    try:
        # Neither format knows fractions, so the bare ones are quoted.
        text = _TEXT_OR_FRACTION.sub(lambda m: m[1] or f'"{m[2]}"', path.read_text("utf-8-sig"))
        if suffix == ".json":
            table = json.loads(text, parse_float=str, object_pairs_hook=_distinct)
        else:
            table = tomllib.loads(text, parse_float=str)
        table = fold_keys(table)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid {suffix[1:].upper()}: {error}") from None
    if not isinstance(table, dict):
        raise ValueError(f"{path}: the file must hold one table of keys and values")
    return table


def fold_name(name: str) -> str:
    return re.sub(r"[-\s]", "_", str(name).strip().lower())


def _distinct(pairs: Iterable[tuple[str, Any]], spell: Callable[[str], str] = str) -> Table:
    table = {}
    for key, value in pairs:
        if spell(key) in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[spell(key)] = value
    return table


def fold_keys(value: Any, spell: Callable[[str], str] = fold_name) -> Any:
    """Fold every key but the names of a scan's axes, which are the user's own."""
    if not isinstance(value, dict):
        return [fold_keys(item) for item in value] if isinstance(value, list) else value
    return {
        key: fold_keys(item, str if key == "axes" and spell is fold_name else fold_name)
        for key, item in _distinct(value.items(), spell).items()
    }


def is_number(text: str) -> bool:
    """Whether it is written as `number` expects."""
    return bool(_NUMBER.fullmatch(text.replace("−", "-")) or _NOT_FINITE.fullmatch(text))


def number(name: str, value: Any) -> Fraction | float:
    """The exact value of an integer, a decimal or a fraction; a float only if it is not finite."""
    if isinstance(value, Fraction):
        return value
    text = str(value).strip().replace("−", "-")
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    match = _NUMBER.fullmatch(text)
    if match is None:
        raise ValueError(f"{name} must be a number such as 0.35 or 7/20, but it is {value!r:.80}")
    if Fraction(match[2] or 1) == 0:
        raise ValueError(f"{name} divides by zero: {text}")
    return Fraction(match[1]) / Fraction(match[2] or 1)


def numbers(name: str, value: Any, read: Reader = number) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        raise ValueError(f"{name} must be a list of numbers, but it is {value!r:.80}")
    return [read(f"{name}[{i}]", item) for i, item in enumerate(value)]


def check_name(name: str, what: str, known: Collection[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise ValueError(f"unknown {what} {name!r:.80}; {hint}")


def check_keys(
    table: Table, where: str, required: Collection[str], optional: Collection[str] = ()
) -> None:
    for key in table:
        check_name(key, f"key of the {where}", [*required, *optional])
    missing = [key for key in required if key not in table]
    if missing:
        raise ValueError(f"the {where} lacks {', '.join(missing)}")
