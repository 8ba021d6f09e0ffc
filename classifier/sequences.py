from collections.abc import Sequence
from typing import Any


def common_prefix(first: Sequence[Any], second: Sequence[Any]) -> int:
    """By halving, so that the comparisons run at the speed of C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = high if low == 0 and first[:high] == second[:high] else (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
