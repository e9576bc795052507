"""Numba turns the innermost loops into machine code at their first call, and keeps that code on disk."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, Generic, TypeVar, TypeVarTuple

from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from stream.errors import SurpriseError

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class compiled(Generic[*_Arguments, _Result]):
    """Decorates a function of arrays, bytes and numbers. It may use only names from its own folder.

    Indexes are checked only where NUMBA_BOUNDSCHECK is set, as it is in the tests.
    """

    def __init__(self, function: Callable[[*_Arguments], _Result]) -> None:
        self._function: Any = function
        # Later, the files may no longer be those that were imported.
        self._digest = _digest_of(Path(function.__code__.co_filename).parent)
        update_wrapper(self, function)

    def __call__(self, *arguments: *_Arguments) -> _Result:
        result: _Result = self._dispatcher(*arguments)
        return result

    @property
    def _numba_type_(self) -> Any:
        """Let another compiled function call this one."""
        return self._dispatcher._numba_type_

    @cached_property
    def _dispatcher(self) -> Any:
        import numba  # It takes most of a second, which a process that scores nothing is spared.

        config: Any = numba.config
        if config.DISABLE_JIT:  # The loops count on 64-bit numbers that wrap around.
            raise SurpriseError("Scoring needs Numba's compiler. Unset NUMBA_DISABLE_JIT.")
        # Numba's cache goes by the function's name and its own file, so the name stands for the rest.
        function = self._function
        function.__qualname__ = f"{function.__name__}-{self._digest}-{config.BOUNDSCHECK}"
        dispatcher: Any = numba.njit(function, error_model="numpy")
        try:
            dispatcher.enable_caching()
        except RuntimeError:
            _announce("set NUMBA_CACHE_DIR to a writable folder to keep them")
        else:
            dispatcher._cache = _ForgivingCache(dispatcher._cache)
        return dispatcher


class _ForgivingCache:
    """Wraps Numba's cache, so that a file cut short or a full disk costs only a compilation."""

    def __init__(self, files: Any) -> None:
        self._files, self.cache_path = files, files.cache_path

    def load_overload(self, *key: Any) -> Any:
        try:
            if code := self._files.load_overload(*key):
                return code
        except Exception:  # Unpickling a damaged file may raise anything.
            with suppress(OSError):
                self._files.flush()
        _announce("first run only, under a minute")
        return None

    def save_overload(self, *entry: Any) -> None:
        # Two processes that save at once could give one file name to two signatures.
        with suppress(Exception), FileLock(Path(self.cache_path, "saving.lock"), timeout=1):
            self._files.save_overload(*entry)


@cache
def _digest_of(folder: Path) -> str:
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


@cache
def _announce(note: str) -> None:
    print(f"Compiling the scoring loops ({note})", file=sys.stderr)
