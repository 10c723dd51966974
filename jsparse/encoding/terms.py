"""Reads the terms that every spelling shares: affine expressions, slices and typed numbers."""

from collections.abc import Callable

from jsparse.encoding import affine
from jsparse.encoding.affine import Expr, Variable
from jsparse.encoding.floats import FLOAT_TYPES
from jsparse.encoding.level import Slice
from jsparse.encoding.messages import quoted, unknown, whole_number
from jsparse.encoding.scalar import Scalar
from jsparse.encoding.tokens import Token, Tokens

# Bounds the depth of an expression, and so of every recursion over it.
MAX_OPERANDS = 100

_ROLES = {"d": "dimension", "s": "symbol", "l": "level variable"}


class Scope:
    """The variables that one map declares, and the reader of expressions over them."""

    def __init__(self, tokens: Tokens) -> None:
        self.counts = dict.fromkeys(_ROLES, 0)
        self._tokens = tokens
        self._variables: dict[str, Variable] = {}
        self._allowed = ""
        self._operands = 0

    def declare(self, prefix: str) -> Token:
        """Reads the name of the next dimension ("d"), symbol ("s") or level variable ("l")."""
        name = self._tokens.take("name", f"the name of a {_ROLES[prefix]}")
        if name.text in self._variables:
            raise self._tokens.error(f"The name {quoted(name.text)} is declared twice.", name)
        if name.text == "symbol":
            raise self._tokens.error("MLIR reserves the name 'symbol'. Choose another.", name)
        self._variables[name.text] = Variable(prefix, self.counts[prefix])
        self.counts[prefix] += 1
        return name

    def expression(self, allowed: str) -> Expr:
        """Reads an affine expression over the variables whose prefixes are in `allowed`."""
        self._allowed, self._operands = allowed, 0
        return self._sum()

    def _sum(self) -> Expr:
        return self._chain(affine.SUMS, lambda: self._chain(affine.PRODUCTS, self._operand))

    def _chain(
        self, operators: dict[str, Callable[[Expr, Expr], Expr]], read: Callable[[], Expr]
    ) -> Expr:
        result = read()
        while (operator := self._tokens.next).text in operators:
            self._tokens.expect(operator.text)
            rhs = read()
            with self._tokens.blame(operator):
                result = operators[operator.text](result, rhs)
        return result

    def _operand(self) -> Expr:
        tokens, start = self._tokens, self._tokens.next
        self._operands += 1
        if self._operands > MAX_OPERANDS:
            message = f"The expression is too long or too deep: over {MAX_OPERANDS} operands."
            raise tokens.error(message, start)
        if tokens.accept("("):
            inner = self._sum()
            tokens.expect(")")
            return inner
        if tokens.accept("-"):
            return affine.multiply(self._operand(), -1)
        if start.kind == "integer":
            number = tokens.integer("a constant")
            with tokens.blame(start):
                return whole_number("A constant", number, 0)
        variable = self._variables.get(tokens.take("name", "an affine expression").text)
        if variable is None:
            raise tokens.error(f"The name {quoted(start.text)} is undeclared.", start)
        if variable.prefix not in self._allowed:
            roles = " and ".join(f"{_ROLES[prefix]}s" for prefix in self._allowed)
            found = f"{quoted(start.text)} is a {_ROLES[variable.prefix]}"
            raise tokens.error(f"{found}, but this expression can only use {roles}.", start)
        return variable


def read_slice(tokens: Tokens) -> Slice:
    """Reads `(offset, size, stride)`."""
    start = tokens.next
    parts = tokens.items(
        "()", lambda: None if tokens.accept("?") else tokens.integer("an integer or '?'")
    )
    with tokens.blame(start):
        if len(parts) != 3:
            raise ValueError(f"A slice is (offset, size, stride), but has {len(parts)} numbers.")
        if parts[1] is not None:
            whole_number("A slice's size", parts[1], 1)
        return Slice(*parts)


def read_scalar(tokens: Tokens, key: str) -> Scalar:
    """Reads the value of `key`: a number and perhaps its type, `true`, `false` or a complex."""
    start = tokens.next
    if tokens.accept("true") or tokens.accept("false"):
        return Scalar(start.text == "true", "i1")
    if start.text.startswith("#complex"):
        return _read_complex(tokens)
    negative, literal = _read_literal(tokens, f"a number for {key}")
    element = "f64" if literal.kind == "float" else "i64"
    if tokens.accept(":"):
        element = tokens.take("name", "an element type, such as f32").text
    if element in FLOAT_TYPES:
        return _to_float(tokens, negative, literal, element)
    if literal.kind == "float":
        message = unknown("floating-point type", element, FLOAT_TYPES)
        raise tokens.error(f"{message} An integer type takes a literal with no point.", literal)
    number = tokens.integer_value(literal)
    with tokens.blame(start):
        if negative and not number:
            raise ValueError("An integer cannot be -0. Write 0.")
        return Scalar(-number if negative else number, element)


def _read_literal(tokens: Tokens, what: str) -> tuple[bool, Token]:
    negative = tokens.accept("-")
    return negative, tokens.take("float" if tokens.next.kind == "float" else "integer", what)


def _to_float(tokens: Tokens, negative: bool, literal: Token, element: str) -> Scalar:
    with tokens.blame(literal):
        if literal.kind == "float":
            return Scalar(-float(literal.text) if negative else float(literal.text), element)
        if not literal.text.startswith("0x"):
            raise ValueError("A floating-point literal needs a decimal point, as in 1.0.")
        if negative:
            raise ValueError("A hexadecimal float takes no minus: its sign is among its bits.")
        return Scalar.from_bits(int(literal.text, 16), element)


def _read_complex(tokens: Tokens) -> Scalar:
    with tokens.attribute("complex", "number"):
        tokens.expect(":")
        element = tokens.take("name", "a floating-point type, such as f32")
        if element.text not in FLOAT_TYPES:
            raise tokens.error(unknown("floating-point type", element.text, FLOAT_TYPES), element)
        real = _read_complex_part(tokens, element.text)
        tokens.expect(",")
        imag = _read_complex_part(tokens, element.text)
    if tokens.accept(":"):
        tokens.expect("complex", "<", element.text, ">")
    with tokens.blame(element):
        return Scalar(complex(real, imag), f"complex<{element.text}>")


def _read_complex_part(tokens: Tokens, element: str) -> float:
    negative, literal = _read_literal(tokens, "a floating-point number")
    # MLIR reads a part's hexadecimal bits as an f64's, but prints the element type's. Both are
    # read here: the literal's length tells which it is.
    bits = int(literal.text, 16).bit_length() if literal.text.startswith("0x") else 64
    width = FLOAT_TYPES[element].width
    own_bits = bits <= width < 64 or bits > 64
    return _to_float(tokens, negative, literal, element if own_bits else "f64").value.real
