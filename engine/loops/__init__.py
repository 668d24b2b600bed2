"""Compiles the loops that numpy cannot express.

A loop allocates nothing, so it needs no reference counts. Its caller passes in its outputs.
"""

from engine.loops.decorators import compiled, compiled_sum, count_bits, load_all, loop

__all__ = ["compiled", "compiled_sum", "count_bits", "load_all", "loop"]
