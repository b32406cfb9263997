"""Built-in modules take their fields from the layouts that bincode is read with."""

from typing import TYPE_CHECKING, Any

from ...checkpoint import types
from ...core.errors import OptionError
from ...releases import NEWEST
from ...releases.modules import CONSTANTS, MODULES, NAMES
from ...schema.builtins import builtin_type
from ..module.classes import Enum, Module
from ..module.fields import Declared, Spec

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


class BuiltinModule(Module):
    def __init_subclass__(cls, **keywords: Any) -> None:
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
    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        register(cls)


class Weightless(BuiltinModule):
    """A built-in of which Burn stores no value. Its arguments are only kept, in `settings`."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self._set(settings)
        self.settings = dict(enumerate(arguments)) | settings

    def __repr__(self) -> str:
        parts = (
            repr(value) if isinstance(name, int) else f"{name}={value!r}"
            for name, value in self.settings.items()
        )
        return f"{type(self).__name__}({', '.join(parts)})"


def add_weightless_classes() -> None:
    """Registers a class for each built-in module that has none yet."""
    names = {row[0] for row in MODULES}.union(*map(str.split, CONSTANTS.values()))
    namespace = {"__module__": "burnstore.nn", "__doc__": Weightless.__doc__}
    for name in names - CLASSES.keys():
        type(name, (Weightless,), dict(namespace))


def require_multiple(what: str, size: int, of: str, divisor: int) -> None:
    if divisor < 1 or size % divisor:
        raise OptionError(
            f"{what} ({size}) is not a multiple of {of} ({divisor})", hint="Change one of them"
        )
