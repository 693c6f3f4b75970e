"""A scripted travel agent under the guard. It books a trip, keeps trying a card that is declined, and is stopped.

    OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 python examples/guarded_agent.py

No model is called, and the bookings are a set in memory.
"""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from agent import ADDRESS, ask_model, tracer
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard import Aborted, Call, Guard, Refused

folder = tempfile.TemporaryDirectory()
guard = Guard(journal=f"sqlite:///{folder.name}/journal.db")
bookings: set[str] = set()


def cancel(call: Call) -> None:
    time.sleep(0.01)
    bookings.discard(call.result)


@guard.tool(undo=cancel)
def book_flight(flight: str) -> str:
    time.sleep(0.02)
    bookings.add(flight)
    return flight


@guard.tool(undo=cancel)
def book_hotel(hotel: str, nights: int) -> str:
    time.sleep(0.02)
    bookings.add(hotel)
    return hotel


@guard.tool
def charge_card(customer: str, amount: int, attempt: int) -> None:
    time.sleep(0.01)
    raise Refused(f"the card of {customer} was declined")


def use_tool(tool: Callable[..., object], **arguments: object) -> None:
    """As in most frameworks, a tool's failure goes back to the model."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool.__name__,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
    }
    with suppress(Refused), tracer.start_as_current_span(tool.__name__, attributes=attributes) as span:
        span.set_attribute("gen_ai.tool.call.result", json.dumps({"booked": tool(**arguments)}))


STEPS: list[tuple[Callable[..., object], dict[str, object]]] = [
    (book_flight, {"flight": "LHR-LIS"}),
    (book_hotel, {"hotel": "Casa do Rio", "nights": 3}),
    *((charge_card, {"customer": ADDRESS, "amount": 840, "attempt": attempt}) for attempt in range(1, 6)),
]


def main() -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "travel-agent"}))
    trace.set_tracer_provider(provider)
    guard.instrument(provider)
    with (
        tracer.start_as_current_span("book-a-trip", attributes={"gen_ai.operation.name": "invoke_agent"}) as span,
        suppress(Aborted),
        guard.run("three nights in Lisbon") as run,
    ):
        for turn, (tool, arguments) in enumerate(STEPS, 1):
            run.checkpoint("model")
            ask_model(f"Book three nights in Lisbon for {ADDRESS}.", 5200 + 400 * turn, "tool_calls")
            use_tool(tool, **arguments)
    print(f"{span.get_span_context().trace_id:032x}  book-a-trip")
    provider.shutdown()


if __name__ == "__main__":
    main()
