"""One record for each deployment, kept in the spool so that a restart reports nothing again."""

import hashlib

from spanward_processors.conventions.info import Deployment
from spanward_processors.run.records import Record
from spanward_processors.run.spool import Retention, Spool


class DeploymentStore:
    def __init__(self, spool: Spool, subject: str) -> None:
        self._spool, self._subject = spool, subject

    def read(self, deployment: Deployment) -> Record | None:
        return next((record for _, record in self._spool.read(self._id(deployment))), None)

    def write(self, deployment: Deployment, record: Record, seconds_kept: float) -> None:
        own_id = self._id(deployment)
        self._spool.release(own_id)
        self._spool.append(own_id, record)
        self._spool.retain(own_id, Retention(record.at + seconds_kept))

    def _id(self, deployment: Deployment) -> bytes:
        """Longer than a trace id, so that no sender can name it."""
        return hashlib.sha256(f"{self._subject} {deployment.host} {deployment.name}".encode()).digest()
