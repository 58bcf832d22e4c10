"""The compiler process: numba turns a kernel into LLVM, which becomes a file for `library`."""

import gc
import importlib
import inspect
import json
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from mptrain.errors import RunError
from mptrain.runtime.kernel_file import JOB_BYTES, write_kernel
from mptrain.runtime.library import ENTRY, RAISED, SPACE_SHIFT
from mptrain.runtime.target import TRIPLE, target_machine

WORD = ir.IntType(64)
POINTER = WORD.as_pointer()
# New objects between two collections. With Python's 700, collecting takes a tenth of the time.
GARBAGE_THRESHOLD = 500_000


def _parameters(function: Any) -> dict[str, str]:
    """Each parameter's kind: `int`, `float`, or the element type of a pointer."""
    hints = inspect.get_annotations(function, eval_str=True)
    names = inspect.signature(function).parameters
    return {name: getattr(hints[name], "element", hints[name].__name__) for name in names}


def _entry(symbol: str, parameters: dict[str, str], returns: bool) -> str:
    """A function that decodes the arguments and calls `symbol` as numba's own callers do."""
    module = ir.Module()
    module.triple = TRIPLE
    entry = ir.Function(module, ir.FunctionType(WORD, [POINTER, POINTER]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments, bases = entry.args
    result = builder.alloca(WORD)
    exception = builder.alloca(POINTER)
    values = [result, exception]
    for name, kind in parameters.items():
        if name == "bases":
            values.append(bases)
            continue
        word = builder.load(arguments)
        arguments = builder.gep(arguments, [WORD(1)])
        if kind == "float":
            word = builder.bitcast(word, ir.DoubleType())
        elif kind != "int":
            base = builder.load(builder.gep(bases, [builder.lshr(word, WORD(SPACE_SHIFT))]))
            offset = builder.and_(word, WORD(2**SPACE_SHIFT - 1))
            word = builder.inttoptr(builder.add(base, offset), POINTER)
        values.append(word)
    signature = ir.FunctionType(ir.IntType(32), [value.type for value in values])
    status = builder.call(ir.Function(module, signature, symbol), values)
    # Numba's status is 0 after `return value`, and -2 after a bare `return`.
    returned_value = builder.icmp_signed("==", status, status.type(0))
    returned_nothing = builder.icmp_signed("==", status, status.type(-2))
    fine = builder.or_(returned_value, returned_nothing)
    builder.ret(builder.select(fine, builder.load(result) if returns else WORD(0), WORD(RAISED)))
    return str(module)


def _optimized(sources: list[str], machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(sources[0])
    for source in sources[1:]:
        module.link_in(llvm.parse_assembly(source))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    # A tile fills the registers: unrolled, its loop spills them and runs three times slower.
    tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def compile_kernel(name: str) -> bytes:
    """The content of a `Compiled`: the kernel's parameters and its machine code."""
    from numba import types

    from mptrain.runtime.front_end import llvm_sources, use_as_front_end

    use_as_front_end()
    module_name, _, attribute = name.partition(":")
    kernel = getattr(importlib.import_module(module_name), attribute)
    parameters = _parameters(kernel.py_func)
    scalars = {"int": types.int64, "float": types.float64}
    signature = tuple(
        scalars.get(kind) or types.CPointer(getattr(types, kind)) for kind in parameters.values()
    )
    returns = kernel.py_func.__annotations__["return"] is not None
    kernel.compile((types.int64 if returns else types.void)(*signature))
    compiled = kernel.overloads[signature]
    symbol = compiled.fndesc.mangled_name
    machine = target_machine()
    sources = [*llvm_sources(compiled.library), _entry(symbol, parameters, returns)]
    module = _optimized(sources, machine)
    for function in module.functions:
        if function.is_declaration and function.name.startswith(("numba", "NRT", "Py", "_Py")):
            raise TypeError(f"{name} calls {function.name}, which workers do not have")
    parameters.pop("bases", None)
    return json.dumps(parameters).encode() + b"\n" + machine.emit_object(module)


def main() -> None:
    """Compile kernels, each given by an argument NAME=PATH.

    All compilers take the numbers of their jobs from one stdin, and write a byte to stdout for each
    that is done.
    """
    os.environ.update(NUMBA_DISABLE_JIT="0")
    # Numba imports SciPy if it can, for linear algebra that no kernel uses.
    sys.modules["scipy"] = None  # type: ignore[assignment]
    gc.set_threshold(GARBAGE_THRESHOLD)
    parent = os.getppid()
    while (number := os.read(sys.stdin.fileno(), JOB_BYTES)) and os.getppid() == parent:
        name, _, path = sys.argv[1 + int.from_bytes(number)].partition("=")
        code = compile_kernel(name)
        try:
            write_kernel(Path(path), code)
        except RunError as error:
            sys.exit(str(error))
        os.write(sys.stdout.fileno(), b".")
    os._exit(0)  # Freeing numba's objects one by one would take a while.
