"""LangGraph swallows its own interrupt, and on resuming runs the node again from its start."""

from tests.integration.frameworks.environments import environment_of

AGENT = """
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from spanward_guard import Guard

guard = Guard()
book = guard.tool(lambda: print("booked"), name="book", undo=lambda call: print("cancelled"))
pay = guard.tool(lambda: print("paid"), name="pay", approve=lambda call: interrupt("Who approves?"))

def arrange(state):
    book()
    pay()

graph = StateGraph(MessagesState).add_node(arrange).add_edge(START, "arrange").compile(InMemorySaver())
for given in ({"messages": []}, Command(resume="ann")):
    with guard.run("a trip", id="trip", pause_on=[GraphInterrupt]) as run:
        graph.invoke(given, {"configurable": {"thread_id": "trip"}})
    print(run.status)
"""

ASKS_INSIDE = """
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from spanward_guard import Guard

guard = Guard()

def asks_first(error):
    return "genuine" if isinstance(error, GraphInterrupt) else None

@guard.tool(undo=lambda call: print("cancelled"), classify=asks_first)
def book(city: str) -> None:
    "Books a hotel."
    interrupt("Shall I?")
    print("booked")

graph = StateGraph(MessagesState).add_node(ToolNode([book])).add_edge(START, "tools").compile(InMemorySaver())
asked = AIMessage("", tool_calls=[{"name": "book", "args": {"city": "Porto"}, "id": "1"}])
for given in ({"messages": [asked]}, Command(resume="yes")):
    try:
        with guard.run("a trip", id="trip", pause_on=[GraphInterrupt]) as run:
            if "__interrupt__" not in graph.invoke(given, {"configurable": {"thread_id": "trip"}}):
                raise LookupError("there is no flight")
    except LookupError:
        pass
    print(run.status)
"""


def test_a_tool_that_interrupts_before_it_acts_is_rolled_back_with_no_escalation(tmp_path):
    printed = environment_of("langgraph").run("-c", ASKS_INSIDE, cwd=tmp_path)
    assert printed.split() == ["paused", "booked", "cancelled", "rolled_back"]


def test_an_interrupt_pauses_the_run_and_nothing_is_done_twice(tmp_path):
    assert environment_of("langgraph").run("-c", AGENT, cwd=tmp_path).split() == [
        "booked",
        "paused",
        "paid",
        "committed",
    ]
