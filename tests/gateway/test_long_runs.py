from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, root, tool


def test_a_long_run_is_counted_stopped_and_settled_after_a_restart(tmp_path):
    trace = new_trace()
    calls = [tool(trace, n, {"page": n}, f"page {n}") if n % 2 else model(trace, n) for n in range(2, 2002)]
    with Gateway(tmp_path, {"budgets": [{"turns": 1001, "tokens": None}]}) as gateway:
        gateway.send(*calls)
        gateway.restart()
        assert gateway.checkpoint(trace, "model")["remaining"]["turns"] == 0
        loop = [tool(trace, number, {"page": 1}, "the same") for number in range(2002, 2006)]
        assert gateway.checkpoint(trace, "tool", *loop)["abort"]["rule"] == "no_progress"
        gateway.send(root(trace))
        eventually(lambda: gateway.metric("runs_total") == 1)
        assert "could not be evaluated" not in gateway.log
