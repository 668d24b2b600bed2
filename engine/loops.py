"""For the loops that numpy cannot express."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compiled_sum(function: Function) -> Function:
    """May add in any order, and so with vector instructions."""
    return cast(Function, numba.njit(cache=True, fastmath={"reassoc", "contract"})(function))


def _pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


pointer = cast(Callable[[int], Any], intrinsic(_pointer))
"""In a compiled loop, an address as `numba.carray` takes it."""


def _count_bits(typing: Any, number: Any) -> Any:
    return number(number), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


count_bits = cast(Callable[[int], int], intrinsic(_count_bits))
