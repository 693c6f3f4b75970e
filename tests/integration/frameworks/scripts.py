"""What the model does in each scenario. Every script ends, so an agent that is not stopped fails its test."""

from tests.integration.frameworks.model_server import Reply

LONGER_THAN_ANY_BUDGET = 12


def searches(count=LONGER_THAN_ANY_BUDGET, tokens=500, at_once=1):
    """Each for something new, so that no rule but `turns` and `tokens` has a reason to trip."""
    return [
        Reply(tuple(("search", {"query": f"order {turn}-{call}"}) for call in range(at_once)), tokens)
        for turn in range(count)
    ]


def failing_updates():
    return [Reply((("update", {"order": "A-7"}),))] * LONGER_THAN_ANY_BUDGET


def turn_to(tool):
    return Reply(((tool, {}),))


def outage():
    return Reply(status=503)
