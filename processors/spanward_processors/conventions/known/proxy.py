"""The mark on an agent's own span of a call that the model proxy has counted in another run."""

from spanward_processors.conventions.convention import Convention
from spanward_processors.conventions.info import COUNTED_IN

CONVENTION = Convention.model_validate({"rank": 4, "kinds": {COUNTED_IN: {"lookup": "*"}}, "metadata": COUNTED_IN})
