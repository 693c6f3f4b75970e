"""Binds a run to a user, so that its tools call APIs as that user and never as the service."""

from spanward_guard.errors import IdentityError, needs_extra

try:
    from spanward_guard.identity.delegation import Identity
except ModuleNotFoundError as error:
    raise ImportError(needs_extra("delegated identity", "identity")) from error

__all__ = ["Identity", "IdentityError"]
