"""How kernels are written: numba's options, the pointer types, and the three decorators.

Only the compiler process imports this, or any module of kernels. Compiled code allocates nothing
and has no Python to call.
"""

import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class Pointer:
    """Annotates a kernel's pointer parameter. Indexing is unchecked; `+` counts elements."""

    element: ClassVar[str]
    __getitem__: ClassVar[Callable[[Self, int], Any]]
    __setitem__: ClassVar[Callable[[Self, int, Any], None]]
    __add__: ClassVar[Callable[[Self, int], Self]]


class Floats(Pointer):
    element = "float32"


class Doubles(Pointer):
    element = "float64"


class Bytes(Pointer):
    element = "uint8"


class Ints(Pointer):
    element = "int32"


class Longs(Pointer):
    element = "int64"


def kernel(function: Function) -> Function:
    """Mark an entry point, which stays a function of its own when another kernel calls it.

    Its parameters are `int`, `float` (64 bits each) or pointers, and it returns an `int` or
    nothing. A parameter named `bases` gets the table of this process's addresses.
    """
    return cast(Function, njit(function, forceinline=False, **OPTIONS))


def inline(function: Function) -> Function:
    """Mark a helper that becomes part of each caller."""
    return cast(Function, njit(function, forceinline=True, **OPTIONS))


def instruction(typer: Function) -> Callable[..., Any]:
    """Mark a helper that is written in LLVM: numba's `intrinsic`."""
    return intrinsic(typer)


@type_callable(operator.add)
def _type_advance(context: Any) -> Callable[..., Any]:
    def typer(pointer: Any, elements: Any) -> Any:
        fits = isinstance(pointer, types.CPointer) and isinstance(elements, types.Integer)
        return pointer if fits else None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


@instruction
def given(context: Any, pointer: Any) -> Any:
    """Whether a pointer argument is not None."""
    return types.boolean(pointer), lambda c, builder, s, v: cgutils.is_not_null(builder, v[0])


@instruction
def cast_pointer(context: Any, pointer: Any, element: Any) -> Any:
    """The same address as a pointer to a NumPy scalar type."""
    result = types.CPointer(element.instance_type)
    return result(pointer, element), lambda c, b, s, v: b.bitcast(v[0], c.get_value_type(result))


@instruction
def view(context: Any, pointer: Any, size: Any) -> Any:
    """An array over `size` elements, whose bounds are checked under NUMBA_BOUNDSCHECK=1."""
    result = types.Array(pointer.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(result)(context, builder)
        width = cgutils.intp_t(pointer.dtype.bitwidth // 8)
        context.populate_array(
            array, data=values[0], shape=[values[1]], strides=[width], itemsize=width, meminfo=None
        )
        return array._getvalue()

    return result(pointer, types.intp), generate


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic or a function of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@instruction
def prefetch(context: Any, pointer: Any, locality: Any) -> Any:
    """Ask for a cache line, at any address: locality 3 for the first level, 2 for the second."""
    if not isinstance(locality, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        read = cgutils.int32_t(0)
        level = cgutils.int32_t(locality.literal_value)
        data = cgutils.int32_t(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, level, data)

    return types.void(pointer, locality), generate
