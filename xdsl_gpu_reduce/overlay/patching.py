"""The one way in which we patch xDSL, and the error if xDSL is not as a patch expects."""

from collections.abc import Callable
from importlib.metadata import version
from inspect import getattr_static
from typing import Any


def unsupported(what: str) -> ImportError:
    return ImportError(
        f"xdsl-gpu-reduce relies on {what}, which has changed in xDSL {version('xdsl')}; "
        "install xDSL 0.75.0"
    )


def require(owner: object, names: str) -> None:
    """Raises unless `owner` has all the attributes in `names`, which spaces separate."""
    for name in names.split():
        if not hasattr(owner, name):
            raise unsupported(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Makes the function or property `owner.name` call `wrapper(original, ...)`."""
    require(owner, name)
    original = getattr(owner, name)
    is_property = isinstance(original, property)
    function: Any = original.fget if is_property else original
    # Another plugin may have wrapped it in the same way, with `*args`.
    if function.__code__.co_argcount not in (0, wrapper.__code__.co_argcount - 1):
        raise unsupported(f"the parameters of {owner.__name__}.{name}")

    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    if isinstance(getattr_static(owner, name), staticmethod):
        setattr(owner, name, staticmethod(method))
    else:
        setattr(owner, name, property(method) if is_property else method)
