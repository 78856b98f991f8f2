"""The fields of a video header, which do not keep to byte boundaries."""

Data = bytes | memoryview


class Bits:
    """Reads fields in order. Running out raises ValueError."""

    __slots__ = ("_left", "_value")

    def __init__(self, data: Data) -> None:
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        taken = self._value >> self._left
        self._value -= taken << self._left
        return taken

    def rest(self) -> str:
        """All that is left, as digits."""
        return format(1 << self._left | self._value, "b")[1:]

    def number(self) -> int:
        """An Exp-Golomb code."""
        return self.take(2 * (self._left - self._value.bit_length()) + 1) - 1

    def skip_numbers(self, count: int) -> None:
        value, left = self._value, self._left
        for _ in range(count):
            left = 2 * value.bit_length() - left - 1
            value &= (1 << left) - 1
        self._value, self._left = value, left
