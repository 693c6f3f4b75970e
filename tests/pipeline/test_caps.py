from datetime import UTC, datetime

import pytest

from spanward_processors.base.hashing import keyed_hash
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.pipeline import control
from spanward_processors.pipeline.steps import finish
from spanward_processors.pools import totals
from spanward_processors.pools.settings import period_at
from spanward_processors.run.records import CapNear
from tests.support.spans import model, new_trace, request, root, span, tool
from tests.support.world import World

PRICES = {"big-*": {"input": 1000, "output": 0}}
DAILY = {"per": "user.id", "cost": 1, "every": "day"}
ADA = {"user.id": "ada"}
AS_ADA = (("user.id", "ada"),)
NOON = datetime(2031, 1, 31, 12, 30, tzinfo=UTC).timestamp()


class CappedWorld(World):
    """A thousand tokens cost 1. Spans end at the world's time."""

    def __init__(self, *pools, **policy):
        super().__init__(**{"prices": PRICES, "pools": pools, "budgets": []} | policy)
        self.now = NOON

    def dated(self, *spans, ago=0):
        for one in spans:
            one.end_time_unix_nano = round((self.now - ago) * 1e9) - 1000 + one.span_id[-1]
            one.start_time_unix_nano = one.end_time_unix_nano - 1
        return spans

    def spend(self, tokens, attributes=ADA, trace=None, number=2, **options):
        """In a new run. Returns the rule that stops it."""
        self.last = trace or new_trace()
        self.send(*self.dated(model(self.last, number, tokens, attributes)), **options)
        return self.trip(self.last)

    @property
    def warnings(self):
        return [one.message for own in self.spool.records.values() for _, one in own if isinstance(one, CapNear)]


def test_each_run_of_a_user_trips_once_the_cap_is_used_up():
    world, idle = CappedWorld(DAILY), new_trace()
    assert [world.spend(100, trace=idle), world.spend(800)] == [None, None]
    world.restart()
    assert [world.spend(100), world.spend(100, {"user.id": "bob"}), world.spend(100, {})] == ["spend", None, None]
    world.send(*world.dated(tool(idle, 3)))
    assert (world.trip(idle), world.ask(new_trace(), "model", attributes=AS_ADA)) == ("spend", "spend")
    assert world.answer.abort.message == (
        "The daily cap of 1 USD for this user is used up, with 1 spent. It starts again at 2031-02-01 00:00 UTC."
    )
    assert "ada" not in world.breaker
    assert "ada" not in str([own for key, own in world.spool.records.items() if len(key) > 16])


def test_erasing_a_user_spares_a_team_and_a_conversation_with_the_same_id():
    world = CappedWorld(DAILY, DAILY | {"per": "team"}, {"conversation": "*", "tokens": 1000})
    owners = [{key: "42"} for key in ("user.id", "team", "session.id")]
    assert [world.spend(900, one) for one in owners] == [None] * 3
    assert world.pipeline.pools.erase([keyed_hash(world.pipeline.hash_key, "42")]) == 1
    assert [world.spend(200, one) for one in owners] == [None, "spend", "conversation_tokens"]


@pytest.mark.parametrize(("every", "seconds"), [("hour", 1800), ("day", 41_400), ("month", 41_400)])
def test_a_cap_starts_again_with_the_calendar(every, seconds):
    world = CappedWorld(DAILY | {"every": every})
    assert world.spend(1000) == "spend"
    world.wait(seconds - 1)
    assert world.spend(1) == "spend"
    world.wait(2)
    assert world.spend(999) is None
    world.wait(32 * 86400)
    assert not list(world.spool.ids(totals.PREFIX))


def test_a_month_has_its_own_length():
    leap = datetime(2032, 2, 29, 23, tzinfo=UTC).timestamp()
    assert [f"{datetime.fromtimestamp(at, UTC):%F}" for at in period_at("month", leap)] == ["2032-02-01", "2032-03-01"]


def test_calls_of_an_earlier_period_are_not_charged_to_this_one():
    world, trace = CappedWorld(DAILY), new_trace()
    world.send(*world.dated(model(new_trace(), 2, 5000, ADA), ago=86400))
    world.send(*world.dated(model(trace, 2, 5000, ADA), ago=86400), *world.dated(model(trace, 3, 900)))
    assert (world.trip(trace), world.spend(99), world.spend(1)) == (None, None, "spend")


@pytest.mark.parametrize("pause", [0, 3600])
def test_a_user_whom_only_the_root_names_pays_for_the_whole_run(pause):
    world = CappedWorld(DAILY)
    world.spend(1000, {})
    for _ in range(2):
        world.wait(pause)
    world.send(*world.dated(root(world.last, {"enduser.id": "ada"})))
    assert world.ask(new_trace(), "none", attributes=AS_ADA) == "spend"


def test_usage_that_only_an_agents_span_has_is_charged():
    world = CappedWorld({"per": "user", "tokens": 100, "every": "day"})
    total = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 100}
    world.send(*world.dated(root(new_trace(), ADA | total)))
    assert world.ask(new_trace(), "none", attributes=AS_ADA) == "spend"


def test_a_cap_is_kept_by_any_attribute_of_a_span_a_resource_or_a_checkpoint():
    world, named = CappedWorld({"per": "team", "tokens": 1000, "every": "day"}), new_trace()
    assert world.spend(390, {"team": 7}) is world.spend(390, {}, resource={"team": "7"}) is None
    assert world.ask(named, "model", attributes=(("team", "7"),)) is None
    assert world.spend(190, {}, named) == "spend"
    assert world.breaker.made(named, "abort")[0]["team"] == "7"


def test_each_call_counts_for_its_own_service_and_model():
    world, trace = CappedWorld(DAILY | {"per": "service"}, DAILY | {"per": "model", "cost": 1.5}), new_trace()
    assert [world.spend(700, {}, trace, service="one"), world.spend(700, {}, trace, 3, service="two")] == [None, None]
    assert world.spend(300, {"gen_ai.request.model": "big-2"}, service="two") == "spend"
    assert world.ask(new_trace(), "model", attributes=(("service.name", "two"),)) == "spend"
    assert world.spend(100, {}, service="three") == "spend"
    assert world.ask(new_trace(), "model", attributes=(("gen_ai.request.model", "big-model"),)) == "spend"


def test_a_trace_that_is_no_agents_is_not_stopped():
    world, page = CappedWorld(DAILY), new_trace()
    world.spend(1000)
    world.send(*world.dated(root(page, ADA)))
    assert world.trip(page) is None


def test_the_first_cap_whose_values_match_applies_and_keeps_what_was_spent():
    world = CappedWorld(DAILY)
    assert world.spend(1000) == world.spend(1000, {"user.id": "bob"}) == "spend"
    world.restart(pools=[DAILY | {"values": "a*", "cost": 2}, DAILY])
    assert [world.spend(900), world.spend(1, {"user.id": "bob"}), world.spend(100)] == [None, "spend", "spend"]


def test_an_observed_cap_stops_nothing_and_hides_no_enforced_one():
    world = CappedWorld(DAILY | {"mode": "observe"}, DAILY | {"cost": 2})
    assert world.spend(1500) is None
    assert world.hot.made(world.last, "would_abort")[0]["spanward.breaker.rule"] == "spend"
    assert world.spend(500, trace=world.last, number=3) == "spend"


def test_an_abort_names_the_cap_that_lasts_longest():
    world = CappedWorld(DAILY | {"every": "hour"}, DAILY)
    world.spend(1000)
    assert world.breaker.made(world.last, "abort")[0]["spanward.breaker.pool_until"] == "2031-02-01T00:00:00Z"


def test_a_cap_that_comes_near_warns_once_and_reaches_no_workspace():
    world = CappedWorld(DAILY)
    for tokens in (700, 100, 50, 50):
        world.spend(tokens)
        world.restart()
    assert [one.partition(". ")[0] for one in world.warnings] == [
        "The daily cap of 1 USD for this user is 80% used, with 0.8 spent"
    ]
    world.wait(601)
    assert not any("cap_near" in one for one in world.got.values())


def test_lifting_a_run_lets_only_that_run_go_on():
    world = CappedWorld(DAILY)
    world.spend(1000)
    control.lift(world.pipeline, lifted := world.last, "ops", "let it finish", world.now)
    for _ in range(3):
        world.wait(601)
    assert (world.ask(lifted, "model"), world.spend(1)) == (None, "spend")


@pytest.mark.parametrize("pause", [0, 601])
def test_a_lifted_run_that_only_ends_is_not_stopped_again_by_a_cap(pause, trace):
    world = CappedWorld(DAILY, budgets=[{"turns": 1}])
    assert [world.spend(100, trace=trace, number=number) for number in (2, 3)] == [None, "turns"]
    control.lift(world.pipeline, trace, "ops", "let it finish", world.now)
    world.spend(1000)
    world.wait(pause)
    world.send(*world.dated(root(trace)))
    assert world.pipeline.runs[trace].breaker.aborts == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_spans_that_are_counted_before_they_are_stored_are_charged_once(restarts):
    world, trace = CappedWorld(DAILY), new_trace()
    spans = world.dated(model(trace, 2, 600, ADA))
    finish(world.pipeline.counting_only(RawRequest.of(request(*spans)), trace, lambda: world.now))
    if restarts:
        world.restart()
    world.send(*spans)
    world.send(*spans)
    assert [world.spend(399), world.spend(1)] == [None, "spend"]


def test_a_cap_starts_afresh_in_another_currency():
    world = CappedWorld(DAILY)
    world.spend(900)
    world.restart(currency="EUR")
    assert world.spend(900) is None


@pytest.mark.parametrize(
    ("attributes", "is_blind"), [(ADA, False), ({}, True), (ADA | {"gen_ai.request.model": "our-own"}, True)]
)
def test_a_cap_is_blind_with_no_user_or_no_price(attributes, is_blind):
    world = CappedWorld(DAILY)
    world.spend(10, attributes)
    world.send(*world.dated(span(page := new_trace(), 1)))
    world.wait(601)
    assert (world.summary(world.last).get("blind") == ["spend"], "blind" in world.summary(page)) == (is_blind, False)


def test_memory_holds_few_totals_and_the_spool_one_record_for_each(monkeypatch):
    monkeypatch.setattr(totals, "_MOST_CACHED", 3)
    world = CappedWorld(DAILY)
    trips = [{world.spend(400, {"user.id": f"u-{number}"}) for number in range(10)} for _ in range(3)]
    assert (trips, len(world.pipeline.pools.totals._cached)) == ([{None}, {None}, {"spend"}], 3)
    assert [len(world.spool.records[key]) for key in world.spool.ids(totals.PREFIX)] == [1] * 10


@pytest.mark.parametrize(
    "pool",
    [
        {"per": "user", "cost": 1}, {"per": "user", "every": "day"}, DAILY | {"tokens": 5}, DAILY | {"cost": 0},
        DAILY | {"service": "shop"}, DAILY | {"every": "week"}, {"conversation": "*", "cost": 1},
    ],
)  # fmt: skip
def test_a_cap_that_makes_no_sense_is_refused(pool):
    with pytest.raises(ValueError, match="pools"):
        CappedWorld(pool)


def test_a_checkpoint_names_the_user_by_any_conventions_key():
    world = CappedWorld(DAILY)
    world.spend(1000)
    assert world.ask(new_trace(), "model", attributes=(("enduser.id", "ada"),)) == "spend"


def test_a_cap_may_be_written_in_any_letter_case():
    world = CappedWorld({"Per": "User.ID", "Cost": 1, "Every": "Day"}, DAILY | {"per": "SERVICE", "cost": 2})
    assert [world.spend(1000), world.spend(999, {}), world.spend(1, {})] == ["spend", None, "spend"]


def test_a_repeated_span_does_not_stop_a_run_that_is_over():
    world, done = CappedWorld(DAILY), new_trace()
    world.send(*(spans := world.dated(model(done, 2, 10, ADA), root(done))))
    assert world.spend(1000) == "spend"
    world.send(*spans)
    assert world.trip(done) is None


def test_yesterdays_spans_are_not_stopped_by_todays_cap_but_a_checkpoint_is():
    world, late = CappedWorld(DAILY), new_trace()
    assert world.spend(1000) == "spend"
    world.send(*world.dated(model(late, 2, 10, ADA), ago=86400))
    assert (world.trip(late), world.ask(late, "model")) == (None, "spend")


def test_an_agents_total_is_not_charged_again_after_midnight():
    world, trace = CappedWorld({"per": "user", "tokens": 100, "every": "day"}), new_trace()
    total = ADA | {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 60}
    world.now += 41_400 - 10
    world.send(*world.dated(span(trace, 2, total)))
    world.wait(20)
    world.send(*world.dated(span(trace, 3, total), root(trace)))
    assert [world.spend(29), world.spend(11)] == [None, "spend"]


@pytest.mark.parametrize(("user", "team", "shown"), [("1", "team-12", "team-12"), ("ada", "ada_sandbox", None)])
def test_a_team_is_shown_unless_it_names_the_user(user, team, shown):
    world = CappedWorld(DAILY | {"per": "team"})
    world.spend(1000, {"user.id": user, "team": team})
    assert world.breaker.made(world.last, "abort")[0].get("team") == shown


def test_a_total_keeps_no_conversation_that_names_its_user():
    world = CappedWorld(DAILY | {"per": "conversation"})
    world.spend(10, ADA | {"session.id": "ada/7"})
    assert [world.spool.records[key][0][1].label for key in world.spool.ids(totals.PREFIX)] == [""]


@pytest.mark.parametrize(("metadata", "is_kept"), [([], False), (["user.id"], True)])
def test_an_id_that_is_a_number_is_metadata_only_if_the_policy_says_so(metadata, is_kept):
    world = CappedWorld(DAILY, metadata={"keys": metadata})
    world.spend(10, {"user.id": 987654321}, resource={"enduser.id": 987654321.0})
    world.wait(601)
    assert ("987654321" in world.cold, "enduser.id" in world.cold) == (is_kept, False)
    assert world.spend(990, {"user.id": "987654321"}) == "spend"
