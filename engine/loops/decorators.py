"""`loop` marks what Python calls, and `compiled` what only other compiled code calls."""

import functools
import threading
from collections.abc import Callable
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.extending import intrinsic

from engine.loops.disk_cache import LoopCache, require_fingerprinted

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_loops: list[_Loop] = []


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    require_fingerprinted(function)
    return cast(Function, numba.njit(**_INNER_OPTIONS)(function))


def compiled_sum[Function: Callable[..., Any]](function: Function) -> Function:
    """May add in any order, and so with vector instructions."""
    require_fingerprinted(function)
    return cast(Function, numba.njit(**_INNER_OPTIONS, fastmath={"reassoc", "contract"})(function))


def loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function for exactly the types in its annotations. Other types raise TypeError.

    So a loop can be compiled ahead of time, and no input makes a running process compile again.
    """
    require_fingerprinted(function)
    _loops.append(_Loop(function))
    return cast(Function, _loops[-1])


def load_all() -> None:
    """Compiles every imported loop, or reads it from disk, so that no event waits for that."""
    for each in _loops:
        each.load()


class _Loop:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._machine_code: Callable[..., Any] | None = None
        self._loading = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        return (self._machine_code or self.load())(*arguments)

    def load(self) -> Callable[..., Any]:
        with self._loading:
            if self._machine_code is None:
                hints = get_type_hints(self._function, include_extras=True)
                signature = tuple(_numba_type(hints[name]) for name in hints if name != "return")
                dispatcher = numba.njit(**_OPTIONS, nogil=True)(self._function)
                dispatcher._cache = LoopCache(self._function)  # type: ignore[no-untyped-call]  # noqa: SLF001
                dispatcher.compile(signature)
                dispatcher.disable_compile()
                self._machine_code = dispatcher
            return self._machine_code


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        dtype, rank = get_args(hint)[1]
        return numba.typeof(np.empty((2,) * rank, dtype))
    if hint in _SCALARS:
        return _SCALARS[hint]
    members = get_type_hints(hint, include_extras=True).values()  # of a named tuple
    return numba.types.BaseTuple.from_types(list(map(_numba_type, members)), hint)


def _count_bits(typing: Any, number: Any) -> Any:
    return number(number), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


count_bits = cast(Callable[[int], int], intrinsic(_count_bits))
