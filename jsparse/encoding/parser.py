"""Reads the text of an encoding: the attribute with its keys, or a map alone."""

from typing import Any

from jsparse.encoding import legacy
from jsparse.encoding.maps import read_map
from jsparse.encoding.messages import unknown
from jsparse.encoding.terms import read_scalar
from jsparse.encoding.tokens import Token, Tokens
from jsparse.encoding.verify import check_width

_WIDTHS = {"posWidth": "pos_width", "crdWidth": "crd_width"}
_OLDER_WIDTHS = {"pointerBitWidth": "pos_width", "indexBitWidth": "crd_width"}
_VALUES = {"explicitVal": "explicit_val", "implicitVal": "implicit_val"}


def parse_fields(text: str) -> dict[str, Any]:
    """The arguments of the `Encoding` that `text` spells, or a `ValueError` that points into it."""
    tokens = Tokens(text)
    if tokens.next.kind == "attribute":
        with tokens.attribute("sparse_tensor", "encoding"):
            fields = _read_keys(tokens)
    elif tokens.next.text in ("(", "[", "{", "map"):
        if tokens.accept("map"):
            tokens.expect("=")
        fields = read_map(tokens)
    else:
        raise tokens.unexpected("#sparse_tensor.encoding<{...}> or a map like (i) -> (i : dense)")
    tokens.take("end", "the end of the encoding")
    return fields


def _read_keys(tokens: Tokens) -> dict[str, Any]:
    start = tokens.next
    fields: dict[str, Any] = {}
    older_parts: dict[str, Any] = {}
    older_key: Token | None = None
    tokens.expect("{")
    while not tokens.accept("}"):
        key = tokens.take("name", "a key, such as map")
        if key.text in legacy.KEYS or key.text in _OLDER_WIDTHS:
            older_key = key
        elif key.text not in (known := ["map", *_WIDTHS, *_VALUES]):
            raise tokens.error(unknown("key", key.text, known), key)
        tokens.expect("=")
        _read_value(tokens, key, fields, older_parts)
        if not tokens.accept(",") and tokens.next.text != "}":
            raise tokens.unexpected("',' or '}'")
    if "levels" in fields:
        if older_key:
            message = f"{older_key.text} is an older spelling, which does not go with map."
            raise tokens.error(message, older_key)
        return fields
    if "types" not in older_parts:
        raise tokens.error("An encoding needs a map, as in map = (i) -> (i : dense).", start)
    return fields | legacy.assemble_map(tokens, start, older_parts)


def _read_value(
    tokens: Tokens, key: Token, fields: dict[str, Any], older_parts: dict[str, Any]
) -> None:
    """Stores the value of `key`. As in MLIR, the last of a repeated width or value counts."""
    if key.text == "map":
        if "levels" in fields:
            raise tokens.error("The map is given twice.", key)
        fields.update(read_map(tokens))
    elif key.text in legacy.KEYS:
        part, read = legacy.KEYS[key.text]
        if part in older_parts:
            raise tokens.error(f"{key.text} repeats what an earlier key gave.", key)
        older_parts[part] = read(tokens)
    elif key.text in _VALUES:
        fields[_VALUES[key.text]] = read_scalar(tokens, key.text)
    else:
        place = tokens.next
        width = read_scalar(tokens, key.text).value
        with tokens.blame(place):
            fields[(_WIDTHS | _OLDER_WIDTHS)[key.text]] = check_width(key.text, width)
