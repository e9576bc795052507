"""Numba turns the innermost loops into machine code at their first call, and keeps that code on disk."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, Generic, TypeVar, TypeVarTuple

from filelock import FileLock
from xxhash import xxh3_64_hexdigest

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class compiled(Generic[*_Arguments, _Result]):
    """Decorates a function of arrays, bytes and numbers. It may use only names from its own folder.

    Indexes are checked only where NUMBA_BOUNDSCHECK is set, as it is in the tests.
    """

    def __init__(self, function: Callable[[*_Arguments], _Result]) -> None:
        self._function = function
        self._call: Callable[[*_Arguments], _Result] = self._first_call
        update_wrapper(self, function)

    def __call__(self, *arguments: *_Arguments) -> _Result:
        return self._call(*arguments)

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
        dispatcher: Any = numba.njit(function, error_model="numpy")
        with suppress(RuntimeError):  # No folder can be written to.
            dispatcher.enable_caching()
        return dispatcher

    def _first_call(self, *arguments: *_Arguments) -> _Result:
        with ExitStack() as stack:
            if folder := self._dispatcher.stats.cache_path:
                # Of processes that start together, one does the work.
                stack.enter_context(FileLock(Path(folder, "compiling.lock")))
            if not (folder and any(Path(folder).glob(f"*.{self._function.__qualname__}-*"))):
                _announce(is_kept=bool(folder))
            result: _Result = self._dispatcher(*arguments)
        self._call = self._dispatcher
        return result


@cache
def _digest_of(folder: Path) -> str:
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


@cache
def _announce(is_kept: bool) -> None:
    when = "first run only" if is_kept else "set NUMBA_CACHE_DIR to a writable folder to keep them"
    print(f"Compiling the scoring loops, in about half a minute ({when})", file=sys.stderr)
