from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Array = NDArray[Any]


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
