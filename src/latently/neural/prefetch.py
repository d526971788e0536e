"""A hint to the processor, for compiled loops over shuffled rows, which defeat its own guesses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS_AHEAD = 6  # far enough for a row to arrive before its turn
_LINE_BYTES = 64
_MOST_BYTES = 1024  # the processor follows the rest of a long row by itself


@intrinsic
def prefetch(_: Any, array: Any, first: Any, count: Any) -> Any:
    """Start loading a run of a C-ordered array's cells, by their flat place, into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        matrix = context.make_array(array)(context, builder, args[0])
        length = args[2]
        row_bytes, size, word = builder.mul(length, matrix.itemsize), length.type, cgutils.int32_t
        data = builder.bitcast(matrix.data, cgutils.voidptr_t)
        start = builder.gep(data, [builder.mul(args[1], matrix.itemsize)])
        is_long = builder.icmp_signed(">", row_bytes, size(_MOST_BYTES))
        stop = builder.add(
            builder.select(is_long, size(_MOST_BYTES), row_bytes), size(_LINE_BYTES - 1)
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, size(0), stop, size(_LINE_BYTES)) as (offset, _):
            # To be read, to be kept, and data rather than code.
            builder.call(function, [builder.gep(start, [offset]), word(0), word(3), word(1)])

    return types.none(array, types.intp, types.intp), emit
