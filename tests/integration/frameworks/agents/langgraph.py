from operator import itemgetter

from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolErrorMiddleware, ToolRetryMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy
from openinference.instrumentation.langchain import LangChainInstrumentor

from spanward_guard.adapters.langgraph import protect
from tests.integration.frameworks.agents.job import PROMPT

LangChainInstrumentor().instrument()

QUESTION = {"messages": [("user", PROMPT)]}


def new_model(job):
    return ChatOpenAI(model=job.model, base_url=job.model_url, api_key="unused", max_retries=0, stream_usage=True)


def new_agent(job, tools=None, middleware=None):
    middleware = middleware or [ToolErrorMiddleware(lambda error, _: str(error))]
    return create_agent(new_model(job), tools or job.tools, middleware=middleware, name=job.name)


async def ask(job, graph):
    if job.stream:
        *_, (_, state) = [part async for part in graph.astream(QUESTION, stream_mode=["messages", "values"])]
    else:
        state = await graph.ainvoke(QUESTION)
    return state["messages"][-1].content


async def agent(job, guard):
    return await ask(job, protect(new_agent(job), guard))


async def protected_twice(job, guard):
    return await ask(job, protect(protect(new_agent(job), guard), guard))


async def synchronous(job, guard):
    graph = protect(new_agent(job), guard)
    return list(graph.stream(QUESTION, stream_mode="messages")) if job.stream else graph.invoke(QUESTION)


async def subagent(job, guard):
    async def specialist() -> str:
        """Knows more."""
        return await ask(job, new_agent(job))

    return await ask(job, protect(new_agent(job, [specialist]), guard))


async def retrying(job, guard):
    middleware = [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)]
    return await ask(job, protect(new_agent(job, middleware=middleware), guard))


async def hand_built(job, guard):
    model = new_model(job).bind_tools(job.tools)

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node(think, retry_policy=RetryPolicy())
    graph.add_node(ToolNode(job.tools, handle_tool_errors=True))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return await ask(job, protect(graph.compile(name=job.name), guard))


def graph_around(job, think):
    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    tools = ToolNode(job.tools, handle_tool_errors=True)
    graph.add_node("tools", lambda state, config: tools.invoke(state, config | {"callbacks": [BaseCallbackHandler()]}))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


async def own_callbacks(job, guard):
    model = new_model(job).bind_tools(job.tools)

    def think(state):
        return {"messages": [model.invoke(state["messages"], config={"callbacks": [BaseCallbackHandler()]})]}

    graph = protect(graph_around(job, think), guard).with_config(callbacks=[BaseCallbackHandler()])
    return list(graph.stream(QUESTION)) if job.stream else graph.invoke(QUESTION)


async def configured_chain(job, guard):
    chain = itemgetter("messages") | new_model(job).bind_tools(job.tools)

    async def think(state):
        return {"messages": [await chain.with_config(callbacks=[BaseCallbackHandler()]).ainvoke(state)]}

    return await ask(job, protect(graph_around(job, think), guard))


async def events(job, guard):
    graph, config = protect(new_agent(job), guard), {"callbacks": [BaseCallbackHandler()]}
    return len([event async for event in graph.astream_events(QUESTION, config if job.stream else None, version="v2")])


async def subgraph(job, guard):
    graph = StateGraph(MessagesState).add_node("inner", protect(new_agent(job), guard)).add_edge(START, "inner")
    return await ask(job, graph.compile())


async def unguardable(job, guard):
    protect(new_model(job), guard)
