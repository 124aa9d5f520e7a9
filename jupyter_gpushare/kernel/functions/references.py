"""Finds which objects keep a GPU array alive, by following references as the garbage collector does."""

import gc
import itertools
import logging
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType

from traitlets.config import Configurable

SEARCH_SECONDS = 2
_OBJECTS_A_STEP = 1000
_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
# By id, since a class need not be hashable.
_HOLD_NOTHING = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes, CodeType)))
# These outlive whatever refers to them, and lead to the whole program. IPython's parts are Configurables.
_NOT_FOLLOWED = ModuleType, type, logging.Logger, Configurable


def hold_gpu_memory(objects: Iterable[object], namespaces: Iterable[object]) -> dict[int, bool]:
    """By the `id` of each object. One whose search did not end in time is left out.

    No search enters a module, a class or one of the `namespaces`.
    """
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    # A lazy module would be imported by asking for its __dict__.
    closed = frozenset(map(id, [*namespaces, *gc.get_referents(*modules)]))
    searches = deque({id(each): _search(each, closed) for each in objects}.items())
    answers, deadline = {}, time.monotonic() + SEARCH_SECONDS
    # A step of each in turn, so that a huge object does not use up the time of the others.
    while searches and time.monotonic() < deadline:
        key, search = searches.popleft()
        if (answer := next(search)) is None:
            searches.append((key, search))
        else:
            answers[key] = answer
    return answers


def _search(root: object, closed: frozenset[int]) -> Iterator[bool | None]:
    """Yields None after each step, and then the answer. Breadth first, and long lists in parts."""
    seen: set[int] = set()
    pending: deque[Iterator[object]] = deque([iter([root])])
    while pending:
        parts = pending.popleft()
        some = list(itertools.islice(parts, _OBJECTS_A_STEP))
        for value in some:
            kind = type(value)
            if id(kind) in _HOLD_NOTHING or id(value) in seen or id(value) in closed:
                continue
            seen.add(id(value))
            if not issubclass(kind, _NOT_FOLLOWED):
                if _is_gpu_array(value):
                    yield True
                pending.append(_parts_of(value))
        if len(some) == _OBJECTS_A_STEP:
            pending.append(parts)
        yield None
    yield False


def _parts_of(value: object) -> Iterator[object]:
    if type(value) is list or type(value) is tuple:
        return iter(value)
    # The garbage collector cannot see into NumPy's arrays of objects, which pandas uses too.
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    if array and issubclass(type(value), array) and array.dtype.__get__(value).kind == "O":
        return itertools.chain(gc.get_referents(value), array.flat.__get__(value))
    return iter(gc.get_referents(value))


def _is_gpu_array(value: object) -> bool:
    try:
        if device_of := getattr(type(value), "__dlpack_device__", None):
            return device_of(value)[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
        return hasattr(type(value), "__cuda_array_interface__")
    except Exception:
        # An array can refuse in any way.
        return False
