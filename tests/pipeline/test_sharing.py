"""Pools on three gateways in memory, with reports that get lost, repeated or held up."""

import random

import pytest

from spanward_processors.otlp.signals import RawRequest
from spanward_processors.pipeline import control
from spanward_processors.pools.quotas import quota_id
from spanward_processors.run.records import Charge
from tests.pipeline.test_caps import ADA, AS_ADA, DAILY, CappedWorld
from tests.support.spans import model, new_trace, request, root

TALK = {"session.id": "talk"}


class Member(CappedWorld):
    def __init__(self, name, cluster, *pools):
        self.name, self.cluster, self.is_cut_off = name, cluster, False
        super().__init__(*pools)

    def restart(self, **policy):
        super().restart(**policy)
        self.pools = self.pipeline.share_pools(self.name, lambda _: self.name)

    def exchange(self, questions):
        owner = self.cluster[0]
        is_lost = self.is_cut_off or (owner.is_cut_off and owner is not self)
        replies = [None if is_lost else owner.pools.answer(one.report, self.name, owner.now) for one in questions]
        self.pools.conclude(zip(questions, replies, strict=True), self.now)

    def take(self, tokens):
        """A new run's call, which is not reported yet."""
        spans = request(*self.dated(model(trace := new_trace(), 2, tokens - 10)))
        self.pipeline.accept(RawRequest.of(spans), self.now)
        return trace

    def wait(self, seconds):
        self.exchange(self.pools.due(self.now + seconds))
        super().wait(seconds)

    def ask(self, trace, step, **question):
        control.name(self.pipeline, control.CheckpointRequest(trace, step, **question), self.now)
        self.exchange(self.pools.due_for(self.pipeline.runs[trace], self.now))
        return super().ask(trace, step, **question)


def cluster_of(*pools):
    """The first owns every pool."""
    cluster = []
    cluster += [Member(name, cluster, *pools) for name in "abc"]
    return cluster


def wait(cluster, seconds):
    for _ in range(seconds):
        for member in cluster:
            member.wait(1)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_counted_twice_or_lost_whatever_restarts_or_is_cut_off(seed):
    chance, cluster = random.Random(seed), cluster_of(DAILY | {"cost": 0.61})
    for _ in range(60):
        member = chance.choice(cluster)
        member.is_cut_off = chance.random() < 0.3
        assert member.spend(10) is None
        if chance.random() < 0.2:
            member.restart()
    for member in cluster:
        member.is_cut_off = False
    assert [member.ask(new_trace(), "model", attributes=AS_ADA) for member in cluster] == [None] * 3
    assert cluster[1].spend(10) == "spend"
    assert [member.ask(new_trace(), "model", attributes=AS_ADA) for member in cluster] == ["spend"] * 3
    assert sum(len(member.warnings) for member in cluster) <= 1


def test_a_gateway_goes_by_what_it_last_heard_and_reports_once_it_can():
    owner, one, two = cluster = cluster_of(DAILY)
    assert [two.spend(500), one.spend(100)] == [None, None]
    owner.is_cut_off = True
    assert [one.spend(300), two.spend(300), one.spend(100)] == [None, None, "spend"]
    owner.is_cut_off = False
    owner.restart()
    wait(cluster, 2)
    assert owner.ask(new_trace(), "model", attributes=AS_ADA) == "spend"
    assert owner.answer.abort.observed == 1.3


def test_only_one_gateway_warns_of_a_cap():
    cluster = cluster_of(DAILY)
    for member in cluster * 3:
        member.spend(110, ADA)
    assert [len(member.warnings) for member in cluster] == [0, 1, 0]


def test_a_conversation_is_lifted_everywhere():
    _, one, two = cluster_of({"conversation": "*", "tokens": 1000})
    assert [one.spend(600, TALK), two.spend(600, TALK), one.spend(1, TALK)] == [None, *["conversation_tokens"] * 2]
    control.lift(one.pipeline, one.last, "ops", "paid for more", one.now)
    one.wait(0)
    assert [two.spend(900, TALK), one.spend(100, TALK)] == [None, "conversation_tokens"]


def test_the_charges_that_each_gateway_stored_in_format_2_are_added_up():
    _, one, two = cluster_of({"conversation": "*", "tokens": 1000})
    for member in (one, two):
        member.spool.append(quota_id("conversation talk"), Charge(member.now, new_trace(), 480))
    assert [one.spend(1, TALK), two.spend(1, TALK), one.spend(1, TALK)] == [None, None, None]
    assert two.spend(1, TALK) == "conversation_tokens"


def test_a_quota_stops_the_heaviest_run_wherever_it_is():
    owner, one, two = cluster = cluster_of({"model": "*", "tokens_per_minute": 10_000})
    assert one.spend(6000, {}) is None
    wait(cluster, 20)
    assert [two.spend(1000, {}), owner.spend(1000, {})] == [None, None]
    assert one.ask(one.last, "model") == "tokens_per_minute"
    wait(cluster, 2)
    assert two.spend(100, {}) is None


def test_a_quota_forgets_after_a_minute_and_no_finished_run_shields_another():
    _, one, two = cluster = cluster_of({"model": "*", "tokens_per_minute": 10_000})
    one.spend(7000, {})
    wait(cluster, 61)
    assert two.spend(2600, {}) is None
    one.send(*one.dated(model(done := new_trace(), 2, 7000), root(done)))
    wait(cluster, 2)
    assert (one.trip(done), two.trip(two.last)) == (None, "tokens_per_minute")


QUOTA = {"model": "*", "tokens_per_minute": 10_000, "near": 1}


@pytest.mark.parametrize("seed", range(20))
def test_a_quota_lets_no_more_calls_through_than_on_one_gateway_however_reports_cross(seed):
    """Six agents make calls of equal size. Each step takes one of their checkpoints a stage further."""
    chance, cluster, passed, runs = random.Random(seed), cluster_of(QUOTA), [], []

    def agent(member):
        while len(runs) < 100:
            runs.append((member, trace := member.take(200)))
            yield True
            (question,) = member.pools.due_for(member.pipeline.runs[trace], member.now)
            yield True
            reply = cluster[0].pools.answer(question.report, member.name, member.now)
            yield True
            member.pools.conclude([(question, reply)], member.now)
            if member.pipeline.runs[trace].breaker.trip:
                return
            passed.append(trace)

    agents = [agent(member) for member in cluster * 2]
    while agents:
        for member in cluster:
            member.now += 0.001
        if not next(one := chance.choice(agents), False):
            agents.remove(one)
    wait(cluster, 2)
    assert len(passed) == 49
    assert [trace for member, trace in runs if not member.trip(trace)] == [one for _, one in runs if one in passed]


def test_a_quota_stops_a_run_for_each_charge_of_one_report():
    _, one, two = cluster_of(QUOTA)
    for _ in range(9):
        two.spend(1000, {})
    traces = [one.take(tokens) for tokens in (1300, 1200, 800)]
    one.wait(0)
    assert [one.trip(trace) for trace in traces] == ["tokens_per_minute", "tokens_per_minute", None]


def test_a_quota_whose_owner_is_away_goes_by_each_gateways_own_tokens():
    owner, one, two = cluster_of(QUOTA)
    owner.is_cut_off = True
    assert [one.spend(6000, {}), two.spend(6000, {}), one.spend(7000, {})] == [None, None, "tokens_per_minute"]


def test_a_charge_that_a_later_span_corrects_counts_once():
    owner, member, _ = cluster_of({"per": "user", "tokens": 1000, "every": "day"})
    trace, total = new_trace(), {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 900}
    member.send(*member.dated(root(trace, ADA | total)))
    assert [member.spend(90, trace=trace), member.spend(790, trace=trace, number=3)] == [None, None]
    member.restart()
    assert [owner.spend(89), member.spend(1)] == [None, "spend"]
