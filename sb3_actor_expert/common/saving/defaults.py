"""
Rebuilds a saved policy with the defaults that it was first built with, whatever the defaults are now.

They cannot be passed as ``policy_kwargs``: a user's subclass may fix an argument itself, or not accept it.
So they reach this package's constructors directly.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, cast

_saved_defaults: ContextVar[Mapping[str, Any]] = ContextVar("saved_defaults", default=MappingProxyType({}))


@contextlib.contextmanager
def saved_defaults(defaults: Mapping[str, Any]) -> Iterator[None]:
    """The policies that are built inside this take these defaults."""
    token = _saved_defaults.set(defaults)
    try:
        yield
    finally:
        _saved_defaults.reset(token)


def takes_saved_defaults[Constructor: Callable[..., None]](constructor: Constructor) -> Constructor:
    """
    Makes a constructor obey :func:`saved_defaults` for the arguments that are left out or None.

    It adds what those arguments resolved to, by the attributes of the same names, to the instance's ``resolved_defaults``.
    """
    signature = inspect.signature(constructor)
    optional = [name for name, parameter in signature.parameters.items() if parameter.default is not parameter.empty]

    @functools.wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        call = signature.bind(self, *args, **kwargs)
        # None asks for the default only where it is the default: `n_bins=None` is a choice
        given = {name for name, value in call.arguments.items() if not (value is signature.parameters[name].default is None)}
        left_out, saved = [name for name in optional if name not in given], _saved_defaults.get()
        call.arguments.update({name: saved[name] for name in left_out if name in saved})
        constructor(*call.args, **call.kwargs)
        vars(self).setdefault("resolved_defaults", {}).update({name: getattr(self, name) for name in left_out})

    return cast(Constructor, construct)
