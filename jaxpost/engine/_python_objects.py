"""What a Python object is made of, so that a callback can be recognised in another process."""

import copyreg
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    str(Path(__file__).parent),
)
# The highest protocol of pickle that hands over data as plain bytes.
_PROTOCOL = 4


def parts_of(value: Any) -> list[Any]:
    """Simpler objects that together settle what `value` does. A TypeError if there are none.

    Installed code is known by its name. A user's own is known by its instructions and by the values
    that it refers to, so neither its file nor its line plays a part.
    """
    if isinstance(value, dict):
        return [type(value), *value.items()]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(value, key=repr)]
    if isinstance(value, types.ModuleType):
        return ["module", value.__name__]
    if isinstance(value, types.CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount
        return ["code", value.co_code, value.co_consts, value.co_names, arguments]
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, type):
        return _class(value)
    if isinstance(value, staticmethod | classmethod):
        return [type(value), value.__func__]
    if isinstance(value, property):
        return ["property", value.fget]
    return _as_pickled(value)


def _is_installed(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    module = sys.modules.get(package)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return package in sys.builtin_module_names or (
        package != "__main__" and all(place.startswith(_LIBRARY_FOLDERS) for place in places)
    )


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def _function(function: types.FunctionType) -> list[Any]:
    try:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        raise TypeError("a captured variable has no value yet") from None
    given = [captured, function.__defaults__, function.__kwdefaults__]
    module = function.__globals__.get("__name__")
    if _is_installed(module):
        return ["installed", module, function.__code__, *given]
    names = sorted(_names_in(function.__code__))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    # Of a user's module, only what the function can name matters.
    members = [
        {name: vars(x)[name] for name in names if name in vars(x)}
        for x in (*captured, *used.values())
        if isinstance(x, types.ModuleType) and not _is_installed(x.__name__)
    ]
    return ["function", function.__code__, used, members, *given]


def _class(kind: type) -> list[Any]:
    if _is_installed(kind.__module__):
        return ["installed", kind.__module__, kind.__qualname__]
    # Python and its decorators keep their own records in a class, under these names.
    members = {
        name: member
        for name, member in vars(kind).items()
        if name != "__annotate_func__"
        and (isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc_")))
    }
    return ["class", kind.__qualname__, kind.__bases__, members]


def _as_pickled(value: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        recipe = reduce(value) if reduce else value.__reduce_ex__(_PROTOCOL)
    except (pickle.PicklingError, NotImplementedError, RuntimeError, ValueError) as error:
        raise TypeError(error) from None
    if isinstance(recipe, str):  # It is stored by name, but may wrap a user's function.
        module, wrapped = (getattr(value, name, None) for name in ("__module__", "__wrapped__"))
        return ["named", module, recipe, wrapped]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
