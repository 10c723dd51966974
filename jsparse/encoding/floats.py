"""MLIR's floating-point types: rounding to their bits, and the text that MLIR prints."""

import math
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class FloatType:
    """A binary format of a sign, an exponent and a fraction.

    Attributes:
        dtype: NumPy's name for it, if it has one.
        specials: "ieee"; "fn" if there is no infinity and all ones is NaN; "fnuz" if there is
            no infinity and NaN takes the place of negative zero; "none" if all are finite.
        extra_bias: What the exponent's bias has over IEEE's.
    """

    dtype: str | None
    exponent_bits: int
    fraction_bits: int
    specials: str = "ieee"
    extra_bias: int = 0

    @property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def _sign(self) -> int:
        return 1 << (self.width - 1)

    @property
    def _least_exponent(self) -> int:
        """The power of two that the last bit of a subnormal number is worth."""
        return 2 - (1 << (self.exponent_bits - 1)) - self.extra_bias - self.fraction_bits

    @property
    def _overflow(self) -> int:
        """The first bit pattern past the largest finite number."""
        reserved = {"ieee": 1 << self.fraction_bits, "fn": 1}.get(self.specials, 0)
        return self._sign - reserved

    def to_bits(self, value: float) -> int:
        """The bits of the number nearest to `value`."""
        if math.isnan(value):
            if self.specials == "none":
                raise ValueError(f"{self.dtype} has no NaN.")
            return self._overflow | (self.specials == "ieee") << (self.fraction_bits - 1)
        bits = self._overflow if math.isinf(value) else self._round(Fraction(abs(value)))
        if self.specials == "none":
            bits = min(bits, self._overflow - 1)
        negative = math.copysign(1, value) < 0 and (bits or self.specials != "fnuz")
        return bits | self._sign if negative else bits

    def to_float(self, bits: int) -> float:
        """The Python float nearest to the number that `bits` hold."""
        magnitude = self._magnitude(bits)
        if magnitude is None:
            infinite = self.specials == "ieee" and bits & ~self._sign == self._overflow
            value = math.inf if infinite else math.nan
        else:
            value = math.inf if magnitude >= 2**1024 - 2**970 else float(magnitude)
        return -value if bits & self._sign else value

    def to_text(self, bits: int) -> str:
        """Six digits if they read back exactly, else all digits if they hold a point, else hex."""
        magnitude = self._magnitude(bits)
        if magnitude is not None:
            sign = "-" if bits & self._sign else ""
            digits, power = _decimal(magnitude, 6)
            text = f"{digits[0]}.{digits[1:]:0<6}e{power:+03d}"
            if self._round(Fraction(text)) == bits & ~self._sign:
                return sign + text
            if plain := _plain_text(magnitude, 2 + (self.fraction_bits + 1) * 59 // 196):
                return sign + plain
        return f"0x{bits:X}"

    def _round(self, magnitude: Fraction) -> int:
        """Rounds half to even. A carry out of the fraction lands in the exponent, as it should."""
        if not magnitude:
            return 0
        log2 = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
        log2 -= magnitude < Fraction(2) ** log2
        exponent = max(log2 - self.fraction_bits, self._least_exponent)
        steps = round(magnitude / Fraction(2) ** exponent)
        return min(
            ((exponent - self._least_exponent) << self.fraction_bits) + steps, self._overflow
        )

    def _magnitude(self, bits: int) -> Fraction | None:
        """The exact absolute value, or None for an infinity or a NaN."""
        unsigned = bits & ~self._sign
        if unsigned >= self._overflow or (self.specials == "fnuz" and bits == self._sign):
            return None
        binade = max((unsigned >> self.fraction_bits) - 1, 0)
        steps = unsigned - (binade << self.fraction_bits)
        return steps * Fraction(2) ** (binade + self._least_exponent)


def _decimal(magnitude: Fraction, precision: int) -> tuple[str, int]:
    """At most `precision` digits of a binary fraction, and the first one's power of ten.

    LLVM cuts off the digits that its estimate of log2(10), 196/59, says are spare, and rounds
    only what is left. The last digit can thus differ from the correctly rounded one.
    """
    if not magnitude:
        return "0", 0
    places = magnitude.denominator.bit_length() - 1
    integer = magnitude.numerator * 5**places
    cut = max(integer.bit_length() - (precision * 196 + 58) // 59, 0) * 59 // 196
    integer //= 10**cut
    spare = max(len(str(integer)) - precision, 0)
    digits = str((integer + 10**spare // 2) // 10**spare)
    return digits.rstrip("0"), len(digits) - 1 + spare + cut - places


def _plain_text(magnitude: Fraction, precision: int) -> str | None:
    """LLVM's default decimal form, or None where it would read as an integer."""
    digits, power = _decimal(magnitude, precision)
    zeros = power + 1 - len(digits)
    if power < -3 or zeros > 3 or (zeros >= 0 and power >= precision):
        return f"{digits[0]}.{digits[1:] or '0'}E{power:+d}"
    if power < 0:
        return f"0.{'0' * (-power - 1)}{digits}"
    return f"{digits[: power + 1]}.{digits[power + 1 :]}" if zeros < 0 else None


FLOAT_TYPES = {
    "f16": FloatType("float16", 5, 10),
    "bf16": FloatType("bfloat16", 8, 7),
    "tf32": FloatType(None, 8, 10),
    "f32": FloatType("float32", 8, 23),
    "f64": FloatType("float64", 11, 52),
    "f128": FloatType(None, 15, 112),
    "f8E3M4": FloatType("float8_e3m4", 3, 4),
    "f8E4M3": FloatType("float8_e4m3", 4, 3),
    "f8E5M2": FloatType("float8_e5m2", 5, 2),
    "f8E4M3FN": FloatType("float8_e4m3fn", 4, 3, "fn"),
    "f8E4M3FNUZ": FloatType("float8_e4m3fnuz", 4, 3, "fnuz", 1),
    "f8E4M3B11FNUZ": FloatType("float8_e4m3b11fnuz", 4, 3, "fnuz", 4),
    "f8E5M2FNUZ": FloatType("float8_e5m2fnuz", 5, 2, "fnuz", 1),
    "f6E2M3FN": FloatType("float6_e2m3fn", 2, 3, "none"),
    "f6E3M2FN": FloatType("float6_e3m2fn", 3, 2, "none"),
    "f4E2M1FN": FloatType("float4_e2m1fn", 2, 1, "none"),
}
