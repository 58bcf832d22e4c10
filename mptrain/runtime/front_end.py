"""Numba as a front end alone: from a kernel and its helpers to LLVM's text.

Left to itself, numba links, optimises and generates machine code for every helper, with all that
it calls. None of that code would ever run, and it takes most of the time.
"""

from typing import Any

from numba.core import codegen

OWN_PREFIX = "_ZN7mptrain"  # Of the mangled names of this package's functions.


class _TextLibrary(codegen.JITCodeLibrary):
    """Keeps one function's modules, and the libraries of those that it calls."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.modules: list[Any] = []
        self.callees: list[_TextLibrary] = []

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: "_TextLibrary") -> None:
        self.callees.append(library)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def use_as_front_end() -> None:
    """Have numba stop at LLVM's text. Nothing that it compiles afterwards can be called."""
    codegen.JITCPUCodegen._library_class = _TextLibrary
    codegen.JITCPUCodegen.set_env = lambda self, name, environment: None


def llvm_sources(library: _TextLibrary) -> list[str]:
    """The LLVM text of a compiled function and of all that it calls."""
    libraries = [library]
    for each in libraries:
        libraries += [callee for callee in dict.fromkeys(each.callees) if callee not in libraries]
    helpers = [module for each in libraries[1:] for module in each.modules]
    for function in (function for module in helpers for function in module.functions):
        # Inside a large caller, a hot loop would lose its registers.
        own = function.name.startswith(OWN_PREFIX) and not function.is_declaration
        if own and "alwaysinline" not in function.attributes:
            function.attributes.add("noinline")
    return list(map(str, library.modules + helpers))
