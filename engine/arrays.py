"""Names for arrays. Those with a rank in their name are what compiled loops declare and check."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Array = NDArray[Any]


class Exactly(NamedTuple):
    """A contiguous, writable array's type and rank."""

    dtype: DTypeLike
    rank: int


FlagVector = Annotated[Flags, Exactly(np.bool_, 1)]
FlagMatrix = Annotated[Flags, Exactly(np.bool_, 2)]
FlagCube = Annotated[Flags, Exactly(np.bool_, 3)]
ByteVector = Annotated[Ints, Exactly(np.uint8, 1)]
ByteMatrix = Annotated[Ints, Exactly(np.uint8, 2)]
ByteCube = Annotated[Ints, Exactly(np.uint8, 3)]
TinyVector = Annotated[Ints, Exactly(np.int8, 1)]
TinyMatrix = Annotated[Ints, Exactly(np.int8, 2)]
ShortVector = Annotated[Ints, Exactly(np.uint16, 1)]
IntVector = Annotated[Ints, Exactly(np.int32, 1)]
IntMatrix = Annotated[Ints, Exactly(np.int32, 2)]
IntCube = Annotated[Ints, Exactly(np.int32, 3)]
LongVector = Annotated[Ints, Exactly(np.int64, 1)]
LongMatrix = Annotated[Ints, Exactly(np.int64, 2)]
DoubleVector = Annotated[Floats, Exactly(np.float64, 1)]
DoubleMatrix = Annotated[Floats, Exactly(np.float64, 2)]
FloatVector = Annotated[Floats, Exactly(np.float32, 1)]
FloatMatrix = Annotated[Floats, Exactly(np.float32, 2)]
FloatCube = Annotated[Floats, Exactly(np.float32, 3)]


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
