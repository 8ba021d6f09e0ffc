"""What each sort of token costs on one call."""

from msgspec import Struct

WRITE_12H_FACTOR = 2.5  # of the input price; the price table lacks it


class Rates(Struct, frozen=True):
    """USD per million tokens, and per search."""

    input: float
    read: float
    write: float
    write_1h: float | None
    output: float
    web_search: float = 0.0
    file_search: float = 0.0

    def fresh_cost(self, uncached: int, write: int, write_1h: int, write_12h: int) -> float:
        short = write - write_1h - write_12h
        long = write_1h * (self.write_1h or self.write) + write_12h * self.input * WRITE_12H_FACTOR
        return (uncached * self.input + short * self.write + long) / 1e6
