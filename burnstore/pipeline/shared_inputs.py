"""Reading the inputs that all the sources of a run share, once, and telling when they change."""

from ..checkpoint.types import Schema
from ..core.digests import digest
from ..core.errors import OptionError
from ..core.messages import Message
from ..core.questions import READINGS
from .job import Job, Policy
from .options import DECLARATIONS, Options


def gather(options: Options, policy: Policy | None = None) -> Job:
    """Reads the inputs that all the sources of a run share."""
    if options.root and not (options.schema or (policy and policy.crates)):
        raise OptionError(Message("{root} does nothing alone"), hint=Message("Add {schema}"))
    schemas: tuple[Schema, ...] = ()
    plan, adapter = None, None
    if options.plan:
        from ..pytorch.plan_file.reading import PlanFile

        plan = PlanFile(options.plan)
    if options.adapter:
        from .adapters import find_adapter

        adapter = find_adapter(options.adapter)
    if options.schema:
        from .schemas import read_schemas

        schemas = read_schemas(options)
    return Job(options, policy or Policy(), schemas, plan, options.progress, adapter)


def fingerprint(job: Job) -> str:
    """Returns a digest of the shared facts that shape an output, without paths or comments."""
    defaults = Options()
    shaping = {
        name: sorted(value.items()) if isinstance(value, dict) else value
        for name, declaration in DECLARATIONS.items()
        if declaration.shapes_output
        and (value := getattr(job.options, name)) != getattr(defaults, name)
    }
    if readings := [name for name in job.options.accept if name in READINGS]:
        shaping["accept"] = readings
    if job.adapter:
        from .adapters import digest_weights

        shaping["adapter"] = job.adapter.settings, digest_weights(job.adapter)
    plan = (job.plan.rules, job.plan.drops) if job.plan else None
    return digest([sorted(shaping.items()), job.schemas, plan, job.policy.upgrades])
