from typing import Annotated

import typer


def check(policy: Annotated[str, typer.Argument(metavar="FILE", help="A policy file, or a preset.")]) -> None:
    """Validate a policy, and list every mistake with its line."""
    from spanward_collector.config.loading import find_policy, load_policy

    load_policy(find_policy(policy))
    print(f"{policy} is a valid policy.")
