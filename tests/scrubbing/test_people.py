"""Names and street addresses. Every person here is made up."""

import json
import random

import pytest

from spanward_collector.scrubbing.building import job_scrubber
from spanward_processors.otlp.signals import Signal
from spanward_processors.scrubbing.jobs import ScrubJob
from spanward_processors.scrubbing.rules import OVERFLOW
from spanward_processors.scrubbing.scrubber import Scrubber
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.scrubbing.support import SECRET, WORDS, attributes_in, request_of, scrub, scrub_attributes, scrubber

ONE, TWO, STREET = "<PERSON_1>", "<PERSON_2>", "<STREET_ADDRESS>"


def in_one_run(*texts, known=None):
    request = request_of(*({"input.value": text} for text in texts))
    report = scrubber().scrub([request], known or {})
    return [one["input.value"] for one in attributes_in(request)], report.learned


def customer(first, last):
    return json.dumps({"first_name": first, "last_name": last}, ensure_ascii=False)


@pytest.mark.parametrize(
    "marked",
    [
        '{"firstName": "«Wanjiru»", "LAST-NAME": "«Oduya»", "plan": "gold"}',
        '{"Vorname": "«J\\u00fcrgen»", "apellidos": "«de la Peña»"}',
        "Customer(full_name='«Thi Kim Ngo»', seats=2)",
        "/find?first_name=«oksana»&page=2",
        "<Surname>«Oduya»</Surname>",
        "Last name: «Oduya» and then more",
        '{"customer": {"id": 7, "name": "«Water Lily»"}, "items": [{"name": "Water Bottle"}]}',
        '{"passengers": [{"seat": 1}, {"name": "«Xolani»"}]}',
        '{"name": "«Xolani»", "dob": null}',
        '{"name": [{"given": ["«Wanjiru»"], "family": "«Oduya»"}]}',
        '{"cardholder": "«Wanjiru Oduya»", "owner": "Platform Team"}',
        "name;email_opt_in;age\r\n«Xolani Oduya»;yes;41\r\n",
        " id | last_name\n----+----------\n  7 | «Oduya»\n(1 row)",
        '{"columns": ["id", "surname"], "rows": [[7, "«Oduya»"]]}',
        "Hello, my name is «Xolani van Oduya» and I need help",
        "my name is «xolani oduya» and i need help",
        "Dear Dr. «Oduya», it has shipped.",
        "Kind regards,\n«Wanjiru»",
        "Please add «Maria Oduya» to the booking",
        "- **Passenger:** «Xolani Brown»",
    ],
)
def test_a_name_goes(marked):
    scrubbed = scrub(marked.replace("«", "").replace("»", ""))
    expected = "".join(
        part if index % 2 == 0 else ONE for index, part in enumerate(marked.replace("»", "«").split("«"))
    )
    assert scrubbed == expected == scrub(scrubbed)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("address1=12+Fir+Cottage&zip=78750&city=Austin", f"address1={STREET}&zip={STREET}&city=Austin"),
        ('{"address": {"Straße": "Lindenhof 3", "in": "DE"}}', f'{{"address": {{"Straße": "{STREET}", "in": "DE"}}}}'),
        ("Send it to 975 Old Mill Road, Suite 2, Dayton, OH 45402 today", f"Send it to {STREET} today"),
        ("Bitte an Lindenstraße 12a senden", f"Bitte an {STREET} senden"),
        ("au 12 rue de la Paix demain", f"au {STREET} demain"),
    ],
)
def test_a_street_address_goes(text, left):
    assert scrub(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "I'm Claude. A Monte Carlo simulation ran in San Francisco. Hello World. Dear Customer, Thanks Team.",
        '{"name": "Ralph Lauren", "price": 9} {"tool": {"name": "Search"}} {"user_name": "admin"}',
        '{"first_name": {"type": "string"}, "last_name": "string", "address": "0x7f3a", "zip": "files.zip"}',
        "def greet(first_name: str, last_name=None): return Person(first_name=first_name)",
        "name,size\nWater Bottle,2\n",
        "Grace Period ends in May, and Max Retries is 3.",
    ],
)
def test_things_keep_their_names(text):
    assert scrub(text) == text


def test_attributes_and_maps_have_keys_too_and_an_agent_keeps_its_name():
    given = {"user.full_name": "Xolani Oduya", "guest": {"name": "Wanjiru"}, "gen_ai.agent.name": "Maria Garcia"}
    assert set(map(str, scrub_attributes(given).values())) in (
        {one, str({"name": other}), "Maria Garcia"} for one, other in ((ONE, TWO), (TWO, ONE))
    )


def test_each_person_has_one_marker_in_all_of_the_run_and_in_its_later_parts():
    earlier = "Hi, it is mia_li_3668, with Tom. Ms Li likes the list."
    texts, learned = in_one_run(earlier, customer("Mia", "Li"), customer("Tom", "Li"))
    assert texts == [
        f"Hi, it is {ONE}_3668, with {TWO}. Ms {ONE} likes the list.",
        customer(ONE, ONE),
        customer(TWO, ONE),
    ]
    later, more = in_one_run("TOM and mia, call_3Li9", customer("Zoë", "Oduya"), "zoe_oduya", known=learned)
    assert later == [f"{TWO} and {ONE}, call_3Li9", customer("<PERSON_3>", "<PERSON_3>"), "<PERSON_3>"]
    assert more == {"Zoë Oduya": "<PERSON_3>"}


def test_a_name_that_is_a_word_does_not_cost_the_word():
    text = 'Will you say what the price will be? {"price": 3} Price: 3. Ask Will, or Mr Price, or will.price.'
    (_, left), _ = in_one_run(customer("Will", "Price"), text)
    assert left == f'Will you say what the price will be? {{"price": 3}} Price: 3. Ask {ONE}, or Mr {ONE}, or {ONE}.'


def test_a_name_in_a_script_without_spaces_is_found_inside_a_sentence():
    assert in_one_run('{"full_name": "山田太郎"}', "私は山田太郎です")[0][1] == f"私は{ONE}です"


def test_a_policy_can_keep_a_type_allow_a_name_or_remove_more():
    text = '{"last_name": "Oduya", "note": "ask Xolani Mbeleko at 9 Old Mill Road"}'
    assert scrub(text, keep_types=["PERSON", "STREET_ADDRESS"]) == text
    assert ("Oduya" in scrub(text), "Oduya" in scrub(text, allow=["oduya"])) == (False, True)
    lone = "It went to Priya, with Kubernetes in Hong Kong"
    assert (scrub(lone), scrub(lone, level="strict")) == (lone, lone.replace("Priya", ONE))


def test_a_text_for_a_model_keeps_its_people_and_a_run_past_its_memory_is_withheld():
    data = request_of({"input.value": customer("Xolani", "Oduya")}).SerializeToString()
    scrub_jobs = job_scrubber(ScrubSettings(), b"key")
    assert scrub_jobs([ScrubJob([(Signal.TRACES, data)], {}, is_for_a_model=True)])[0].requests == [data]
    data = request_of({"input.value": "a forgotten value"}).SerializeToString()
    assert b"forgotten" not in scrub_jobs([ScrubJob([(Signal.TRACES, data)], {OVERFLOW: OVERFLOW})])[0].requests[0]


@pytest.mark.parametrize("seed", range(10))
def test_json_stays_valid_and_a_name_is_gone_however_it_is_nested(seed):
    chance = random.Random(seed)
    pieces = [
        "Hi ",
        "Zoë",
        " Oduya",
        "\n",
        '"',
        "'",
        ",",
        "|",
        "name",
        "\\",
        " 4 Elm Road",
        "<a b='c'>",
        "</a>",
        ": ",
        "\x1b[1m",
    ]
    for _ in range(30):
        value = {
            "last_name": "Oduya",
            "note": " ".join(chance.choices(pieces, k=12)),
            "more": "".join(chance.choices(pieces, k=9)),
        }
        for _ in range(levels := chance.randrange(1, 4)):
            value = json.dumps({"inner": value}, ensure_ascii=chance.random() < 0.5)
        left = scrub(value)
        assert "UNSCRUBBED" not in left
        for _ in range(levels):
            left = json.loads(left)["inner"]
        assert "Oduya" not in left["last_name"] + left["note"]


@pytest.mark.parametrize(
    ("first", "last", "repeat"),
    [
        ("प्रिया", "शर्मा", "प्रिया शर्मा"),
        ("İpek", "Y\u0131lmaz", "İPEK YILMAZ"),
        ("Jürgen", "Groß", "GROSS"),
        ("Rupa", "Das", "rupa_das"),
        ("Siobhán", "O'Brien", "O'Brien"),
        ("伟", "王", "王伟"),
        ("민준", "김", "김민준"),
        ("Mia", "Li", "limia"),
    ],
)
def test_a_name_of_any_script_goes_whole_where_it_is_repeated(first, last, repeat):
    assert in_one_run(customer(first, last), f"for {repeat} today")[0] == [customer(ONE, ONE), f"for {ONE} today"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('{"guest_names": ["Xolani Oduya", "Li Na"]}', f'{{"guest_names": ["{ONE}", "{TWO}"]}}'),
        ('{"passengers": ["Xolani Oduya"]}', f'{{"passengers": ["{ONE}"]}}'),
        ('{"address": {"line1": "Flat 3 Sunrise"}}', f'{{"address": {{"line1": "{STREET}"}}}}'),
        ('{"address": "東京都渋谷区1-2-3"}', f'{{"address": "{STREET}"}}'),
        ('{"user": {"a": {"b": {}}, "name": "Xolani"}}', f'{{"user": {{"a": {{"b": {{}}}}, "name": "{ONE}"}}}}'),
        ('{"driver": {"name": "Xolani", "rating": 5}}', f'{{"driver": {{"name": "{ONE}", "rating": 5}}}}'),
        ("last_name: de la Cruz", f"last_name: {ONE}"),
        ("last_name: ODUYA MBELEKO", f"last_name: {ONE}"),
        ("id,surname\n1,a,b\n2,**Oduya**\n", f"id,surname\n1,a,b\n2,**{ONE}**\n"),
        ("my last name is oduya", f"my last name is {ONE}"),
        ("My name is XOLANI ODUYA", f"My name is {ONE}"),
        ("Thank you for waiting, Nkechi.", f"Thank you for waiting, {ONE}."),
        ("to 445 maple drive, suite 394", f"to {STREET}"),
    ],
)
def test_people_go_from_lists_broken_tables_and_hasty_typing(text, left):
    assert scrub(text) == left


@pytest.mark.parametrize("text", ["Last name: Oduya Password: {}", "Address: 4 Elm St API Key: {}"])
def test_a_name_or_street_does_not_hide_the_key_after_it(text):
    assert SECRET not in scrub(text.format(SECRET))


@pytest.mark.parametrize(
    "text",
    [
        '{"first_name": "The first name of the customer", "last_name": ["This field is required."]}',
        'fields = ("first_name", "email")',
        '{"from": {"name": "Paris"}, "user": {"name": "Admin"}}',
        '[{"name": "Running Jacket", "gender": "men"}, {"name": "Acme Corp", "email": null}]',
        "Monitoring 5 hosts, as in Chapter 3 Unit 2",
    ],
)
def test_descriptions_fields_and_things_are_no_people(text):
    assert scrub(text) == text


def test_a_table_for_a_model_loses_only_its_secrets():
    request = request_of({"input.value": f"dob,password\n1990-01-02,{SECRET}\n"})
    job = ScrubJob([(Signal.TRACES, request.SerializeToString())], {}, is_for_a_model=True)
    request.ParseFromString(job_scrubber(ScrubSettings(), b"key")([job])[0].requests[0])
    assert attributes_in(request) == [{"input.value": "dob,password\n1990-01-02,<PASSWORD>\n"}]


def test_a_text_for_a_model_keeps_a_birth_date_under_a_translated_key():
    text = '{"Geburtsdatum": "02.01.1990", "fecha_nacimiento": "1990-01-03", "dob": "1990-01-04"}'
    request = request_of({"input.value": text})
    job = ScrubJob([(Signal.TRACES, request.SerializeToString())], {}, is_for_a_model=True)
    request.ParseFromString(job_scrubber(ScrubSettings(), b"key")([job])[0].requests[0])
    assert attributes_in(request) == [{"input.value": text.replace("1990-01-04", "<DATE_OF_BIRTH>")}]
    assert "1990" not in scrub(text)


def test_a_history_is_read_once_although_it_names_a_known_person():
    seen = []
    counting = Scrubber(ScrubSettings(), b"key", lambda: 0.0, WORDS, lambda text: seen.append(text) or [])
    history, known = [], {"Xolani Oduya": ONE}
    for turn in range(4):
        history.append({"content": f"It's turn {turn}, Xolani" + ", and so on" * 10})
        request = request_of({"input.value": json.dumps(history)})
        counting.scrub([request], known)
        assert attributes_in(request) == [{"input.value": json.dumps(history).replace("Xolani", ONE)}]
    assert seen == [message["content"] for message in history]


def test_the_same_text_gets_each_run_its_own_markers():
    for marker in (ONE, TWO):
        assert in_one_run("It's for xolani", known={"Xolani Oduya": marker})[0] == [f"It's for {marker}"]
    assert in_one_run("It's for xolani")[0] == ["It's for xolani"]


def test_each_of_many_people_is_found_again():
    names = [f"Oduy{first}{second}" for first in "abcdefgh" for second in "klmno"]
    (_, left), _ = in_one_run(json.dumps([{"surname": name} for name in names]), " and ".join(names).lower())
    assert left == " and ".join(f"<PERSON_{number}>" for number in range(1, 41))
