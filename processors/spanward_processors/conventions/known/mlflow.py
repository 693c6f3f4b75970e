"""MLflow Tracing, which writes every value as JSON."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 45,
    "kinds": {
        "mlflow.spanType": {
            "model": ["chat_model", "llm"], "tool": "tool", "agent": "agent", "guardrail": "guardrail",
            "lookup": ["embedding", "retriever", "reranker"], "other": ["chain", "parser", "evaluator"],
        },
    },
    "fields": {
        "conversation": "mlflow.trace.session",
        "user": "mlflow.trace.user",
        "input": "mlflow.spanInputs",
        "output": "mlflow.spanOutputs",
        "provider": "mlflow.llm.provider",
        "response_model": "mlflow.llm.model",
        "usage": "mlflow.chat.tokenUsage",
        "cost": "mlflow.llm.cost",
        "tool_definitions": "mlflow.chat.tools",
    },
    "metadata": "mlflow.spanFunctionName",
})  # fmt: skip
