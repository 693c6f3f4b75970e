import codecs
import random

import pytest

from spanward_collector.config.loading import PRESETS, find_policy, load_policy
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError


@pytest.fixture
def load(tmp_path):
    def from_source(source):
        (path := tmp_path / "p.yaml").write_bytes(source.encode() if isinstance(source, str) else source)
        return load_policy(path)

    return from_source


def mistakes(load, source):
    with pytest.raises(UserError) as refusal:
        load(source)
    return [line.partition("p.yaml:")[2] for line in str(refusal.value).splitlines()]


def test_the_default_file_says_what_the_code_does(load):
    assert load_policy(find_policy(None)) == GatewayPolicy() == load("") == load("sampling:\nbudgets:\n")


@pytest.mark.parametrize("preset", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_presets_load_by_name(preset):
    assert load_policy(find_policy(preset.stem)).budgets[0].name == preset.stem


def test_every_mistake_is_listed_with_its_line(spanward, tmp_path):
    (path := tmp_path / "p.yaml").write_text(
        "sampling:\n  keep_sucesses: 5%\n  settle_after: soon\n"
        "budgets:\n  - turns: off\n    mode: watch\n    loops: {similarity: 90}\n"
        "workspaces:\n  hot:\n    otlp: {endpont: 'localhost:4317'}\n"
        "prices:\n  big: {input: 1, output: 2, cached: 3}\n"
    )
    done = spanward("check", path)
    assert done.returncode == 1
    assert [line.partition("p.yaml:")[2] for line in done.stderr.splitlines()] == [
        "2: sampling.keep_sucesses: unknown key; did you mean keep_successes?",
        "3: sampling.settle_after: expected a duration such as 500ms, 2s, 10m, 12h or 7d",
        "5: budgets[0].turns: expected a whole number; null turns a limit off",
        "6: budgets[0].mode: expected 'enforce' or 'observe'",
        "7: budgets[0].loops.similarity: expected a share from 0% to 100%, such as 5% or 0.05",
        "10: workspaces.hot.otlp.endpoint: is missing",
        "10: workspaces.hot.otlp.endpont: unknown key; did you mean endpoint?",
        "12: prices.big.cached: unknown key; did you mean cached_input?",
    ]


@pytest.mark.parametrize(
    ("source", "mistake"),
    [
        ("budgets: [{when: {attributes: {tenant: }}}]", "1: budgets[0].when: tenant is empty"),
        ("sampling: {keep: {name: a, when: {service: [], span: b}}}", "1: sampling.keep[0].when: service is empty"),
        ("budgets: [{when: {agent: }}]", "1: budgets[0].when: agent is empty"),
        ("budgets: [{turns: !!int ''}]", "1: budgets[0].turns: expected a whole number"),
        ("workspaces: {hot: {otlp: {endpoint: 'http://.example'}}}", "1: workspaces.hot.otlp.endpoint: expected a URL"),
        ("version: 2", "1: version: expected 1"),
        ("sampling: {}\nsampling: {}", "2: the key sampling is given twice"),
        ("sampling:\n\tsettle_after: 1s", "2: not valid YAML"),
        ("budgets:\n  - turns: 5\n tokens: 9", "3: not valid YAML: expected <block end>, but found '<block mapping"),
        ("- a list", "1: expected keys and values"),
        ("a: &a [*a]", "1: too large, or an alias"),
        ("\nbudgets: [{turns: 1}, {turns: 2}]", "2: budgets: the budget default has no `when`"),
        ("pools: [{model: a, tokens: 1}]", "1: pools[0]: a pool is"),
        ("access:\n  send_tokens: ${env:NO_SUCH_VARIABLE}", "2: the environment variable NO_SUCH_VARIABLE is not set"),
        ("access: {tls: {cert_file: p.yaml, key_file: p.yaml}}", "1: access.tls: expected PEM files"),
        ("scrub:\n  paths:\n    - path: $..[", "3: scrub.paths[0]"),
    ],
)
def test_a_wrong_policy_names_its_cause(load, source, mistake):
    (found,) = mistakes(load, source)
    assert found.startswith(mistake)


@pytest.mark.parametrize(
    "template",
    [
        "access: {send_tokens: ['SECRET}",
        "access: {send_tokens: *SECRET}",
        "access: {send_tokens: SECRET, admin_tokens: SECRET}",
        "workspaces: {hot: {otlp: {endpoint: 'http://me:SECRET@host'}}}",
        "access: {send_tokens: {value: SECRET}}",
    ],
)
def test_a_mistake_never_quotes_a_secret(load, template):
    secret = random.randbytes(12).hex()
    assert secret not in str(mistakes(load, template.replace("SECRET", secret)))


@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: codecs.BOM_UTF8 + text.encode(), lambda text: text.encode("utf-16")]
)
def test_a_policy_as_people_save_it(load, monkeypatch, encode):
    monkeypatch.setenv("TURNS", "12")
    keys = ["Turns: ${env:TURNS}", "mode: Observe", "tokens: 200,000", "name: $$${UNSET:-5}", "duration: 1H 30M"]
    (budget,) = load(encode("\r\nBudgets:\r\n\r\n  - " + "\r\n    ".join(keys))).budgets
    assert (budget.turns, budget.mode, budget.tokens, budget.duration, budget.name) == (
        12,
        "observe",
        200_000,
        5400,
        "$5",
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_policy_loads_or_is_explained(load, seed):
    chance, source = random.Random(seed), bytearray((PRESETS / "coding.yaml").read_bytes())
    for _ in range(chance.randrange(1, 6)):
        at = chance.randrange(len(source))
        source[at : at + chance.randrange(9)] = chance.choice(
            [b"", b": ", b"[", b"\n", b"- ", b"!!int ", b"<<: ", b"\xff", b"? ", b"*"]
        )
    try:
        assert isinstance(load(bytes(source)), GatewayPolicy)
    except UserError as refusal:
        assert all(line.partition("p.yaml:")[2][:1].isdigit() for line in str(refusal).splitlines())
