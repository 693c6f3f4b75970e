"""In these tables `«TYPE value»` is a value that has to become `<TYPE>`. All else has to stay."""

import base64
import re
import string

import pytest

from tests.scrubbing.support import CARD, MAIL, SECRET, made_up, scrub, scrub_attributes

_MARKED = re.compile(r"«(\w+) (.*?)»", re.DOTALL)
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{made_up(64)}\n{made_up(40)}=="
JWT = ".".join([base64.urlsafe_b64encode(b'{"alg":"HS256"}').decode(), "eyJ" + made_up(300), made_up(43)])

PERSONAL = [
    f"Write to «EMAIL_ADDRESS {MAIL}».Then wait",
    "from=«EMAIL_ADDRESS d'arcy+shop@mail.example.co.uk», «EMAIL_ADDRESS zoë@münchen.de»",
    "«EMAIL_ADDRESS ivan@xn--e1afmkfd.xn--p1ai», «EMAIL_ADDRESS иван@пример.РФ», «EMAIL_ADDRESS kim@shop.co.za»",
    "«EMAIL_ADDRESS ana@studio.photography».Thanks, and import lodash@latest.nosuchending",
    "请联系«EMAIL_ADDRESS li.wei@example.cn»谢谢",
    f"b'«EMAIL_ADDRESS {MAIL}»' <«EMAIL_ADDRESS ops@build.internal»>",
    "«EMAIL_ADDRESS " + "long." * 20 + "name@example.org»",
    f"/users/«EMAIL_ADDRESS {MAIL}»/orders",
    "«PHONE_NUMBER +44 20 7946 0958» or «PHONE_NUMBER +4915123456789»",
    "«PHONE_NUMBER +1 (415) 555-0132» «PHONE_NUMBER (415) 555-0132» «PHONE_NUMBER 415.555.0132x12»",
    "«PHONE_NUMBER 415-555-0132» «PHONE_NUMBER 415-555-0133»",
    "«PHONE_NUMBER +1-415-555-0132x12345», «PHONE_NUMBER +46 (0)8 123 456 78» fax",
    "«PHONE_NUMBER +1\u00a0415\u2011555\u20110132»",
    "«PHONE_NUMBER 020 7946 0958» rang",
    "Phone: «PHONE_NUMBER 55 12 34 56»",
    "Phone: «PHONE_NUMBER 21.23.45.67.89»",
    "Can someone call me on «PHONE_NUMBER 5550 1234»?",
    "«PHONE_NUMBER (12) 345-678» mobile",
    "«PHONE_NUMBER 12 345 678»-Fax",
    '{"homePhone": "«PHONE_NUMBER 5550132»", "created": 1766640000}',
    f"«CREDIT_CARD {CARD}» 123",
    "2031 «CREDIT_CARD 4111 1111 1111 1111» 123",
    "«CREDIT_CARD 3782-822463-10005» and «CREDIT_CARD 2223003122003222»",
    f'{{"headers": [["accept", "text"], ["x-api-key", "«API_KEY {SECRET}»"]]}}',
    "«CREDIT_CARD \uff14" + "\uff11" * 15 + "»",
    "card «CREDIT_CARD 587654321096»",
    "«US_SSN 536-90-4312» and my social security number is «US_SSN 536904312»",
    "«IBAN_CODE DE89 3704 0044 0532 0130 00» from me, «IBAN_CODE gb82west12345698765432»",
    "«IP_ADDRESS 203.0.113.9»:443 and [«IP_ADDRESS 2001:db8::8a2e:370:7334»]:443.",
    "addr:«IP_ADDRESS 6e40:4041:c617:e898:c11:40d2:c669:2eb4», «IP_ADDRESS ::ffff:203.0.113.9»",
]

SECRETS = [
    f"id «API_KEY AKIA{made_up(16, string.ascii_uppercase)}»",
    *(f"use «API_KEY {prefix}{made_up(36)}»." for prefix in ("sk-", "sk-ant-api03-", "AIza", "ghp_", "hf_", "xoxb-")),
    f"got «JWT {JWT}».",
    f"«PRIVATE_KEY {PEM}\n-----END RSA PRIVATE KEY-----» then",
    f"«PRIVATE_KEY {PEM}» [cut]",
    f"sent Bearer «SECRET {SECRET}».",
    f"sent Basic «SECRET {base64.b64encode(f'ann:{SECRET}'.encode()).decode()}»",
    f"redis://:«PASSWORD {SECRET}»@cache.example.org:6379/0",
    f"amqp://app:«PASSWORD a@{SECRET}»@mq.example.org/x",
    f"curl -u ann:«PASSWORD {SECRET}» host",
    f"https://blob.example/a?sv=2024&sig=«SECRET {made_up(30)}%3D»&sp=r",
]

KEYS = [
    *(f'{{"{key}": "«API_KEY {SECRET}»"}}' for key in ("apiKey", "API_KEY", "x-api-key", "openaiApiKey", "APIKey")),
    f"Server=db;Pwd=«PASSWORD {SECRET}»;Database=shop",
    f"PGPASSWORD=«PASSWORD {SECRET}» psql --password «PASSWORD x{SECRET}» --host db",
    f"db:\n  password: «PASSWORD sunshine»\n  client_secret: «SECRET {SECRET}»\n  port: 5432",
    f"Authorization: «SECRET Token {SECRET}»\nCookie: «SECRET a=1; sid={SECRET}x»\nAccept: */*",
    f"**Password:** «PASSWORD {SECRET}», **PIN**: «PASSWORD 4821», pin=13",
    f"<user><password>«PASSWORD {SECRET}»</password></user>",
    f"my password is «PASSWORD {SECRET}», thanks",
    f"Login(user='ann', password='«PASSWORD {SECRET} x»', retries=3)",
    f'password = "«PASSWORD {SECRET}»"',
    f"env['DB_PASSWORD'] = '«PASSWORD {SECRET}»'",
    f"[(b'x-api-key', b'«API_KEY {SECRET}»')]",
    f'[{{"name": "DB_PASSWORD", "value": "«PASSWORD {SECRET}»"}}]',
    f"user%5Bpassword%5D=«PASSWORD {SECRET}»&next=1",
    f'{{"pass\\u0077ord": "«PASSWORD {SECRET}»"}}',
    f'ne": "x", "password_confirmation": "«PASSWORD a\\"{SECRET}»", "n": 1}}',
    f'{{"url": "/a?access_token=«SECRET {SECRET}»", "n": 1}}',
    f'{{"password": "«PASSWORD {SECRET}»',
    f"password\t= «PASSWORD {SECRET}», the password is: «PASSWORD a{SECRET}», password\uff1a«PASSWORD b{SECRET}»",
    f"['password' => '«PASSWORD {SECRET}»', 'n' => 1]",
    f'password := "«PASSWORD {SECRET}»"',
    f'password = """«PASSWORD {SECRET}»"""',
    f"db:\n  password: |\n    «PASSWORD {SECRET}\n    more»\n  secret: >-\n    «SECRET x{SECRET}»\n  port: 5432",
    f"- name: DB_PASSWORD\n  value: «PASSWORD {SECRET}»\n- name: API_KEY\n  valueFrom: vault-7",
    f'- name: "DB_PASSWORD"\r\n  value: "«PASSWORD {SECRET}»"',
    f'<add key="ApiKey" value="«API_KEY {SECRET}»"/><input name="password" value="">',
    f"<password><![CDATA[«PASSWORD {SECRET}»]]></password>",
    f'["mysql", "--password", "«PASSWORD {SECRET}»", "--token", "--verbose"]',
    "Date of birth: «DATE_OF_BIRTH 14 March 1987», in Leeds",
    "dob=«DATE_OF_BIRTH 1987-03-14» status=ok",
    "Person(dob=«DATE_OF_BIRTH datetime.date(1987, 3, 14)», n=1)",
]

HARMLESS = [
    "request 41111111-1111-1111-8111-411111111117 at 2026-03-14 09:26:53.589+01:00",
    '{"ts": 1706636673111353, "score": 0.4111111111111111, "order_id": 4111111111111111}',
    "tool call 12345678 took 1234567 ns; call_id=12345678",
    "order 213-7572197-5903832, ISBN 978-3-16-148410-0, ticket 536904312",
    "version 5.5.8.108, pkg==1.2.3.4, Chrome/120.0.0.0, 1.3.6.1.4.1, listening on 127.0.0.1 and ::1",
    "rows[1::2], std::vector, Face::add, 12:30:45, 00:1a:2b:3c:4d:5e",
    "logo@2x.png react@18.2.0 git@github.com:org/repo.git x = a@b.transpose()",
    "https://example.org:8443/a?b=c https://medium.com/@ann postgres://app:${DB_PASSWORD}@db/x",
    "sk-learn-compatible-estimator-api hf_hub_download_to_local_cache",
    "Bearer authentication and Basic training",
    "Our password policy: a password is required. Password: must be long. The secret is patience.",
    "def login(password: str, token: Optional[str] = None): connect(password=password, token=self.token)",
    "if password == other: api_key = os.getenv('API_KEY')",
    '{"token_count": 123456, "max_tokens": 100000, "token": " the", "next_page_token": "abcdef123456"}',
    '{"password": null, "has_password": "maybe", "secret": false, "cookie": "", "required": ["password", "x"]}',
    '{"properties": {"password": {"type": "string", "description": "At least eight letters"}}}',
    'parser.add_argument("--password", help="Yours"); env.get("API_KEY", fallback)',
    """[{"token": "Berlin", "logprob": -0.1}, TopLogprob(token='Munich', bytes=[77])]""",
    "called get_order with 12345678",
    "The call returned 12345678 rows",
    "PWD=/home/app the secretary: on leave; Adobe: 2024",
    "+12.345678 and 1 234 567 and C:\\new\\table and 100%25",
]


@pytest.mark.parametrize("case", PERSONAL + SECRETS + KEYS + HARMLESS, ids=lambda case: case[:40])
def test_only_the_marked_values_go(case):
    expected = _MARKED.sub(r"<\1>", case)
    assert scrub(_MARKED.sub(r"\2", case)) == expected
    assert scrub(expected) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"ssn":536904312,"n":1}', '{"ssn":"<US_SSN>","n":1}'),
        (f"[1, -{CARD}]", '[1, "<CREDIT_CARD>"]'),
        (f"got {{'n': {CARD}}}", "got {'n': '<CREDIT_CARD>'}"),
        (f'["[{CARD}]"]', '["[\\"<CREDIT_CARD>\\"]"]'),
        ('{"credentials": {"a": [1, "}"]}, "n": 1.50}', '{"credentials": "<SECRET>", "n": 1.50}'),
    ],
)
def test_a_marker_for_a_number_or_a_bracket_is_quoted(text, expected):
    assert scrub(text) == expected


def test_an_attributes_key_is_context():
    before = {"user.phone": "555 0132", "app.build": "555 0132", "service.version": "10.2.3.4", "peer": "10.2.3.4"}
    assert scrub_attributes(before) == before | {"user.phone": "<PHONE_NUMBER>", "peer": "<IP_ADDRESS>"}
