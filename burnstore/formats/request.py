"""What a reader is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..checkpoint.types import Schema
from ..core.limits import Limits
from ..core.notices import Notices
from ..locations.base import Location
from ..releases import Release
from ..streams.sources import Source


@dataclass(eq=False, repr=False)
class Request:
    """A place to read, with all that its reader may need to know."""

    location: Location
    limits: Limits = field(default_factory=Limits)
    schemas: Sequence[Schema] = ()
    """The candidate roots of the user's schema, if there is one."""
    release: Release | None = None
    """The release that wrote the source, if the user named it."""
    key: str | None = None
    spool_folder: str | None = None
    named_kind: str | None = None
    """The training state that the file's name suggests, which settles what bytes leave open."""
    weights_file: str | None = None
    """The file that a folder's config.json names as its weights."""
    notices: Notices = field(default_factory=Notices)
    sources: list[Source] = field(default_factory=list)

    def keep(self, source: Source) -> Source:
        """Has the source closed with the checkpoint."""
        self.sources.append(source)
        return source
