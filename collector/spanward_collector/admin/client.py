"""Carries out an operation for a command: in the gateway that is running, or else on its data folder."""

import asyncio
import contextlib
from typing import Any

import aiohttp

from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import BusyError, UserError
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.operations import OPERATIONS, Json
from spanward_collector.service.users import user_hashes
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.keyring import unlock
from spanward_collector.spool.store import open_store


class NotRunningError(UserError):
    pass


def ask_gateway(folder: DataFolder, name: str, **arguments: Any) -> Json:
    folder.must_exist()
    with contextlib.chdir(folder.path):  # a socket's path may be only about a hundred bytes long
        return asyncio.run(_post(folder, name, arguments))


def ask_gateway_or_folder(folder: DataFolder, policy: str | None, name: str, **arguments: Any) -> Json:
    try:
        return ask_gateway(folder, name, **arguments)
    except NotRunningError:
        return asyncio.run(_operate(folder, policy, name, arguments))


def hashes_of_user(folder: DataFolder, policy_name: str | None, user: str) -> list[str]:
    """Leaves the spool closed, so that a gateway can start meanwhile."""
    try:
        return list(ask_gateway(folder, "hash_user", user=user)["hashes"])
    except NotRunningError:
        policy = load_policy(find_policy(policy_name))
        cipher = unlock(folder.keyring, policy.access.spool_key_file or folder.default_key_file, has_data=True)
        return user_hashes(policy, cipher, user)


async def _post(folder: DataFolder, name: str, arguments: Json) -> Json:
    connector, timeout = aiohttp.UnixConnector(folder.control_socket.name), aiohttp.ClientTimeout(total=None)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.post(f"http://gateway/{name}", json=arguments) as reply,
        ):
            if not reply.ok:
                raise UserError(await reply.text())
            return dict(await reply.json())
    except aiohttp.ClientConnectorError:
        raise NotRunningError(
            f"no gateway is running on {folder.path}; start it, or name its folder with --data"
        ) from None
    except aiohttp.ClientError:
        raise UserError("the gateway stopped before it answered; try again") from None


async def _operate(folder: DataFolder, policy_name: str | None, name: str, arguments: Json) -> Json:
    policy = load_policy(find_policy(policy_name))
    with open_store(folder, policy.access.spool_key_file) as store:
        gateway = Gateway(policy, store, ScrubberProcess(store.cipher.scrub_key))
        try:
            async with store.committer.running():
                return await OPERATIONS[name](gateway, **arguments)
        except BusyError as error:
            raise UserError(str(error)) from None
        finally:
            await gateway.destinations.close()
