"""Results that show themselves, in a REPL and in a notebook, as the command line shows them."""

from importlib import import_module
from typing import Any


class Shown:
    """The base of results. `reports/pages.py` says how each kind is drawn."""

    __slots__ = ()

    def _page(self) -> Any:
        # Results are made in every layer, and the printer stands above them all. It is found by
        # name, and only once a person looks at a result.
        return import_module("burnstore.reports.pages").page_of(self)

    def __repr__(self) -> str:
        return str(self._page().text())

    def _repr_html_(self) -> str:
        return str(self._page().html())
