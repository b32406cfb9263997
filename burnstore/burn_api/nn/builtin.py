"""Built-in modules take their fields from the layouts that bincode is read with."""

from typing import TYPE_CHECKING, Any, TypeAlias

from ...checkpoint import types
from ...core.errors import OptionError
from ...releases import NEWEST
from ...releases.modules import NAMES
from ...schema.builtins import builtin_type
from ..module.classes import Enum, Module
from ..module.fields import Declared, Spec
from ..module.param import Param

OptionalParam: TypeAlias = Param[float] | Any
"""None in a module that was made without it. The caller knows that, so it need not check."""
CLASSES: dict[str, type[Module]] = {}


def _spec(layout: types.Type) -> Spec:
    match layout:
        case types.Builtin(name) | types.EnumType(name):
            return CLASSES[name]
        case types.Collapsing(inner):
            return _spec(inner)
        case types.Option(inner):
            return types.Option(_spec(inner))
        case types.Vec(item):
            return types.Vec(_spec(item))
    return layout


def register(cls: type[Declared]) -> None:
    """A class that bears a built-in's name is that built-in. Its parts must come before it."""
    name = cls.__name__
    if name in NAMES and name not in CLASSES and issubclass(cls, Module):
        layout = builtin_type(name, NEWEST)
        parts = getattr(layout, "fields", None) or getattr(layout, "variants", ())
        cls._builtin, cls._specs = name, {field: _spec(part) for field, part in parts}
        CLASSES[name] = cls


# Jedi shows fields in place of the constructor for every class that it knows to be a `Module`. It
# does not follow this name, as type checkers do.
if TYPE_CHECKING:
    _Module: TypeAlias = "Module"
else:
    _Module = globals()["Module"]


class BuiltinModule(_Module):
    def __init_subclass__(cls, init: bool = True, **keywords: Any) -> None:
        """`init=False` tells a type checker that the class inherits its constructor."""
        super().__init_subclass__(**keywords)
        register(cls)

    def _set(self, arguments: dict[str, Any], **values: Any) -> None:
        """Each field takes the value given for it, else the constructor's argument of its name."""
        for field in type(self)._specs:
            setattr(self, field, values[field] if field in values else arguments.get(field))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class BuiltinEnum(Enum):
    def __init_subclass__(cls, init: bool = True, **keywords: Any) -> None:
        """`init=False` tells a type checker that the class inherits its constructor."""
        super().__init_subclass__(**keywords)
        register(cls)


def require_multiple(what: str, size: int, of: str, divisor: int) -> None:
    if divisor < 1 or size % divisor:
        raise OptionError(
            f"{what} ({size}) is not a multiple of {of} ({divisor})", hint="Change one of them"
        )
