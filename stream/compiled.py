"""Numba turns the innermost loops into machine code at their first call, and keeps that code on disk."""

from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, Generic, TypeVar, TypeVarTuple

from xxhash import xxh3_64_hexdigest

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class compiled(Generic[*_Arguments, _Result]):
    """Decorates a function of arrays, bytes and numbers. It may use only names from its own folder.

    Indexes are not checked, so the tests set NUMBA_BOUNDSCHECK.
    """

    def __init__(self, function: Callable[[*_Arguments], _Result]) -> None:
        self._function = function
        update_wrapper(self, function)

    def __call__(self, *arguments: *_Arguments) -> _Result:
        return self._dispatcher(*arguments)  # type: ignore[no-any-return]

    @property
    def _numba_type_(self) -> Any:
        """Let another compiled function call this one."""
        return self._dispatcher._numba_type_

    @cached_property
    def _dispatcher(self) -> Any:
        import numba  # It takes most of a second, which a process that scores nothing is spared.

        # Numba's cache goes by the function's name and its own file, so the name stands for the rest.
        function = self._function
        digest = _digest_of(Path(function.__code__.co_filename).parent)
        function.__qualname__ += f"-{digest}-{numba.config.BOUNDSCHECK}"  # type: ignore[attr-defined]
        try:
            return numba.njit(function, cache=True, error_model="numpy")
        except RuntimeError:  # No folder can be written to.
            return numba.njit(function, error_model="numpy")


@cache
def _digest_of(folder: Path) -> str:
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))
