"""The model behind a deployment has changed."""

from collections.abc import Collection
from operator import attrgetter

from msgspec import Struct

from spanward_processors.base.matching import matches
from spanward_processors.conventions.info import Deployment, ModelCall
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.findings.deployments import DeploymentStore
from spanward_processors.findings.settings import ModelChanged
from spanward_processors.otlp.values import Attribute
from spanward_processors.run.records import DeploymentModels
from spanward_processors.run.spool import Spool

_DAY = 86400
_KEPT_UNUSED = 90 * _DAY
_MOST_CACHED, _MOST_MODELS = 2000, 32
_SIGHTINGS_TO_FORGET = 20

_sighting = attrgetter("deployment", "served_by")


class _Known(Struct):
    models: tuple[str, ...] = ()
    stored_at: float = 0
    latest: str = ""
    since: int = 0
    sightings: int = 0
    """How many calls in a row `latest` has answered since then."""


class Models:
    def __init__(self, spool: Spool) -> None:
        self._deployments = DeploymentStore(spool, "deployment")
        self._known: dict[Deployment, _Known] = {}
        self._usual: set[tuple[Deployment, str]] = set()
        """Sightings that say nothing new. Nearly all are among them."""
        self._usual_until = 0.0

    def watch(self, calls: Collection[ModelCall], settings: ModelChanged, now: float) -> Evidence | None:
        """Call it once for each span. It reports a change in the first run that shows it."""
        if now < self._usual_until and self._usual.issuperset(map(_sighting, calls)):
            return None
        if now >= self._usual_until or len(self._usual) > _MOST_CACHED:
            self._usual, self._usual_until = set(), now + _DAY
        self._usual.update(_sighting(call) for call in calls if not call.served_by)
        changes = {}
        for call in sorted((call for call in calls if call.served_by and call.answered), key=attrgetter("start")):
            if (before := self._replaced(call, settings, now)) and not matches(settings.ignore, call.deployment.name):
                changes[call.deployment.name, before, call.served_by] = call.span_id
        if not changes:
            return None
        told = [f"behind {name} changed from {before} to {after}" for name, before, after in changes]
        details: dict[str, Attribute] = dict(zip(("deployment", "from", "to"), next(iter(changes)), strict=True))
        return Evidence("model_changed", f"The model {', and that '.join(told[:5])}.", list(changes.values()), details)

    def _replaced(self, call: ModelCall, settings: ModelChanged, now: float) -> str:
        """If this call's model is new to its deployment, returns the model that it replaced."""
        known = self._known.get(call.deployment) or self._load(call.deployment)
        model, models, before = call.served_by, known.models, ""
        if model == known.latest:
            known.sightings += 1
            if (
                len(models) > 1
                and known.sightings >= _SIGHTINGS_TO_FORGET
                and call.end - known.since > settings.forget_after * 1e9
            ):
                models = (model,)
        else:
            if model not in models and len(models) < _MOST_MODELS:
                models, before = (*models, model), known.latest or "".join(models[-1:])
            known.latest, known.since, known.sightings = model, call.end, 1
        self._usual.difference_update((call.deployment, one) for one in models)
        if len(models) == 1:
            self._usual.add(_sighting(call))
        if models is not known.models or now > known.stored_at + _DAY:
            known.models, known.stored_at = models, now
            self._deployments.write(call.deployment, DeploymentModels(now, models), _KEPT_UNUSED)
        return before

    def _load(self, deployment: Deployment) -> _Known:
        if len(self._known) >= _MOST_CACHED:
            del self._known[next(iter(self._known))]
        known = self._known[deployment] = _Known()
        if isinstance(record := self._deployments.read(deployment), DeploymentModels):
            known.models, known.stored_at = record.models, record.at
        return known
