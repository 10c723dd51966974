"""The typed numbers of `explicitVal` and `implicitVal`."""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jsparse.encoding.floats import FLOAT_TYPES
from jsparse.encoding.messages import quoted

_INTEGER_TYPE = re.compile(r"([su]?i)0*([0-9]{1,4})")
_COMPLEX_TYPE = re.compile(r"complex<(\w+)>")
_COMPLEX_DTYPES = {"complex<f32>": "complex64", "complex<f64>": "complex128"}


@dataclass(frozen=True, init=False)
class Scalar:
    """A number with an MLIR element type. Two are equal if their types and bits are.

    Args:
        value: The number. A float is rounded to the type; an integer must fit it.
        type: MLIR's name for the type, such as "f32", "bf16", "i8", "ui8", "i1" (bool) or
            "complex<f32>".

    Example:
        >>> print(js.Scalar(0.5, "bf16"))
        5.000000e-01 : bf16
    """

    value: bool | int | float | complex = field(compare=False)
    type: str
    _text: str = field(init=False, repr=False)

    def __init__(self, value: Any, type: str) -> None:
        if type in FLOAT_TYPES:
            self._set_float(FLOAT_TYPES[type].to_bits(_real(value, type)), type)
        elif (match := _COMPLEX_TYPE.fullmatch(type)) and match[1] in FLOAT_TYPES:
            number = complex(value)
            self._set_complex(Scalar(number.real, match[1]), Scalar(number.imag, match[1]))
        else:
            self._set_integer(value, type)

    @classmethod
    def from_bits(cls, bits: int, type: str) -> Scalar:
        """The float of `type` with these bits, which is what a hexadecimal literal means."""
        if bits >> FLOAT_TYPES[type].width:
            raise ValueError(
                f"The literal has more than the {FLOAT_TYPES[type].width} bits of {type}."
            )
        scalar = cls.__new__(cls)
        scalar._set_float(bits, type)
        return scalar

    def matches(self, dtype: Any) -> bool:
        """Whether an array of `dtype` has this element type. `iN` and `siN` are both `intN`."""
        return np.dtype(dtype).name == self._dtype_name

    @property
    def _dtype_name(self) -> str | None:
        if self.type in FLOAT_TYPES:
            return FLOAT_TYPES[self.type].dtype
        if match := _INTEGER_TYPE.fullmatch(self.type):
            prefix = "uint" if match[1] == "ui" else "int"
            return "bool" if self.type == "i1" else prefix + match[2]
        return "int64" if self.type == "index" else _COMPLEX_DTYPES.get(self.type)

    def __str__(self) -> str:
        return self._text if self.type == "i1" else f"{self._text} : {self.type}"

    def _set(self, value: complex, type: str, text: str) -> None:
        vars(self).update(value=value, type=type, _text=text)

    def _set_float(self, bits: int, type: str) -> None:
        self._set(FLOAT_TYPES[type].to_float(bits), type, FLOAT_TYPES[type].to_text(bits))

    def _set_complex(self, real: Scalar, imag: Scalar) -> None:
        text = f"#complex.number<:{real.type} {real._text}, {imag._text}>"
        self._set(complex(real.value, imag.value), f"complex<{real.type}>", text)

    def _set_integer(self, value: Any, type: str) -> None:
        match = _INTEGER_TYPE.fullmatch("si64" if type == "index" else type)
        if not match:
            raise ValueError(
                f"{quoted(type)} is not an element type. "
                "Use one like f32, bf16, i32, ui8, i1 or complex<f32>."
            )
        if not isinstance(value, numbers.Integral | np.bool_):
            raise ValueError(f"A value of type {type} must be an integer, but is {value!r}.")
        number, prefix, width = int(value), match[1], int(match[2])
        type = type if type == "index" else f"{prefix}{width}"
        half = 2**width // 2
        low, end = 0 if prefix == "ui" else -half, half if prefix == "si" else 2**width
        if number and not low <= number < end:
            bounds = f", which holds {low} to {end - 1}" if width <= 64 else ""
            raise ValueError(f"The value is out of range for {type}{bounds}.")
        if type == "i1":
            self._set(bool(number), type, "true" if number else "false")
        else:
            # A signless type takes either reading of its bits, and prints the signed one.
            number -= 2**width if prefix == "i" and 0 < half <= number else 0
            self._set(number, type, str(number))


def _real(value: Any, type: str) -> float:
    try:
        return float(value)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"A value of type {type} must be a real number: {error}.") from None
