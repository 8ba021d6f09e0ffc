"""The arithmetic of prices and of the hit rate. It works on numbers and on SQL expressions alike."""

from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct

if TYPE_CHECKING:
    from duckdb import Expression

Number = TypeVar("Number", float, "Expression")

MILLION = 1e6
OUTPUT_FACTOR = 5  # the usual price of output over that of input, for estimates
_WRITE_12H_FACTOR = 2.5  # of the input price; the price table lacks it


class Rates(Struct, Generic[Number], frozen=True):  # noqa: UP046 (msgspec needs the older spelling)
    """USD per million tokens of a prompt."""

    input: Number
    read: Number
    write: Number
    write_1h: Number  # the same as `write` where there is no such lifetime

    def fresh_usd(self, uncached: Number, write: Number, write_1h: Number, write_12h: Number) -> Number:
        """For tokens that the cache did not serve. `write` includes the two after it."""
        short = (write - write_1h - write_12h) * self.write
        long = write_1h * self.write_1h + write_12h * self.input * _WRITE_12H_FACTOR
        return (uncached * self.input + short + long) / MILLION

    def read_usd(self, tokens: Number) -> Number:
        return tokens * self.read / MILLION

    def write_usd(self, tokens: Number, share_1h: Number) -> Number:
        return tokens * (self.write + share_1h * (self.write_1h - self.write)) / MILLION

    def rebuild_usd(self, tokens: Number, share_1h: Number) -> Number:
        """What writing them again costs beyond reading them."""
        return self.write_usd(tokens, share_1h) - self.read_usd(tokens)


def hit_rate(read: int, prompt: int, unrated: int) -> float | None:
    """`unrated` are the prompt's tokens in calls whose provider says nothing about its cache."""
    return read / (prompt - unrated) if prompt > unrated else None
