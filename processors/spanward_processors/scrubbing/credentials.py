"""Detects secrets by their form, whatever key they are under."""

import re

from spanward_processors.scrubbing.detectors import Detector, Passage, matching
from spanward_processors.scrubbing.encodings import BASE64
from spanward_processors.scrubbing.rules import Rule, Stretch

_START = r"(?<![0-9A-Za-z])"
_TOKEN = r"[0-9A-Za-z_-]"

# The prefix that an issuer gives its keys, and what follows it.
_ISSUED_KEYS = {
    "aws": (r"(?:AKIA|ASIA|ABIA|ACCA)", r"[0-9A-Z]{16}(?![0-9A-Za-z])"),
    "bedrock": (r"(?:ABSK|bedrock-api-key-)", r"[0-9A-Za-z+/]{40,}+=*+"),
    "google": (r"(?:AIza|GOCSPX-|ya29\.)", rf"{_TOKEN}{{24,}}+"),
    "model_provider": (
        r"(?:sk-|pk-lf-|xai-|pplx-|nvapi-|tvly-|csk-|gsk_|hf_|r8_|lsv2_|pcsk_|fw_)",
        rf"{_TOKEN}{{20,}}+",
    ),
    "github": (r"(?:gh[pousr]_|github_pat_)", rf"{_TOKEN}{{20,}}+"),
    "gitlab": (r"gl(?:pat|rt|dt|ptt)-", rf"{_TOKEN}{{20,}}+"),
    "slack": (r"(?:xox[abeprs]|xapp)-", rf"{_TOKEN}{{10,}}+"),
    "stripe": (r"(?:[sr]k_(?:live|test)_|whsec_)", r"[0-9A-Za-z]{10,}+"),
    "sendgrid": (r"SG\.", rf"{_TOKEN}{{16,32}}+\.{_TOKEN}{{16,}}+"),
    "registry": (r"(?:npm_|pypi-|dckr_pat_)", rf"{_TOKEN}{{24,}}+"),
    "service": (
        r"(?:dapi|do[opr]_v1_|shp(?:at|ss|ca)_|hv[sb]\.|glsa_|lin_api_|ntn_|sbp_|ATATT)",
        rf"{_TOKEN}{{24,}}+",
    ),
}
_WORDS_ONLY = re.compile(r"(?:[A-Za-z]?[a-z]{0,14}+[0-9]{0,4}+[_./-]){1,16}[A-Za-z]?[a-z]{0,14}+[0-9]{0,4}|[A-Z_]+")
URL_PASSWORD = re.compile(
    r"""://[^\s/:"'<]{0,128}+:(?![0-9]{1,5}[/?,])"""  # which would be a port
    r"""(?P<password>[^\s"@]{1,2048}+(?:@[^\s"'@/,?&]{0,64}+(?=@)){0,8}+)@"""
)
_CONTAINER = re.compile(r"\b(?:docker|podman|nerdctl)\b(?:(?!curl|wget|http)[^\n|;&])*\Z")
_BEFORE_A_TOKEN = "tokens?|key|apikey|secret|reset|reset[_-]password|password[_-]reset|invite|verify|magic-link"
_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|\{+\w*\}+|%s|\*+")


def _unless_words(match: re.Match[str], _passage: Passage) -> Stretch | None:
    """`sk-learn-compatible-estimator` and `hf_hub_download_to_cache` are names."""
    return None if _WORDS_ONLY.fullmatch(match[0]) else match.span()


def _jwt(match: re.Match[str], _passage: Passage) -> Stretch | None:
    """Without further parts it is only JSON in base64, which is read like any other."""
    end = match.start() + len(match[0].rstrip("."))
    return (match.start(), end) if len(match["parts"] or "") > 4 else None


def _bearer(match: re.Match[str], _passage: Passage) -> Stretch | None:
    token = match["token"].rstrip(".")
    is_word = re.fullmatch(r"[A-Za-z]?[a-z]{1,15}(?:[/-][a-z]+)*|[A-Z_]+", token)
    return None if is_word else (match.start("token"), match.start("token") + len(token))


def _basic(match: re.Match[str], _passage: Passage) -> Stretch | None:
    return match.span("token") if ":" in BASE64.decode(match["token"]) else None


def _unless_group(match: re.Match[str], passage: Passage) -> Stretch | None:
    """A container's `-u` takes a user and a group."""
    return None if _CONTAINER.search(passage.before(match.start(), 200)) else match.span("password")


def _url_password(match: re.Match[str], _passage: Passage) -> Stretch | None:
    return None if _PLACEHOLDER.fullmatch(match["password"]) else match.span("password")


CREDENTIALS = (
    Detector(
        Rule("PRIVATE_KEY", "private_key"),
        r"PRIVATE KEY(?: BLOCK)?-----",
        matching(
            r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
            r"(?:(?:[\w\s+/=:,.]|\\[nr]|-(?!--))*+-----END [A-Z0-9 ]{0,48}-----"
            r"|(?:(?:\s|\\[nr])*+(?:[0-9A-Za-z+/=]{16,}+|[\w-]++: [\w,-]++|[0-9A-Za-z+/=]++$))*+)"
        ),
        reach=64,
    ),
    Detector(
        Rule("JWT", "jwt"),
        rf"eyJ{_TOKEN}{{8}}",
        matching(
            rf"(?<![0-9A-Za-z])eyJ(?={_TOKEN}{{8}})(?:(?![_-]eyJ){_TOKEN})++(?P<parts>(?:\.{_TOKEN}*+){{1,4}})?",
            _jwt,
        ),
        reach=16,
    ),
    *(
        Detector(
            Rule("API_KEY", f"{issuer}_key"),
            rf"(?:^|[^0-9A-Za-z]){prefix}[\w+/-]{{10}}",
            matching(_START + prefix + rest, _unless_words),
            reach=56,
        )
        for issuer, (prefix, rest) in _ISSUED_KEYS.items()
    ),
    Detector(
        Rule("SECRET", "bearer_token"),
        r"(?i)bearer [\w.~+/-]{6}",
        matching(r"(?i)bearer (?P<token>[0-9a-z_.~+/-]{6,}+=*+)", _bearer),
        reach=16,
    ),
    Detector(
        Rule("SECRET", "basic_auth"),
        r"Basic [\w+/]{6}",
        matching(r"Basic (?P<token>[0-9A-Za-z+/]{6,}+=*+)", _basic),
        reach=16,
    ),
    Detector(
        Rule("PASSWORD", "url_password"),
        r"://[^\s/:\"]*:[^\s\"]*@",
        matching(URL_PASSWORD, _url_password),
        reach=2200,
    ),
    Detector(
        Rule("PASSWORD", "command_password"),
        r" (?:-u|--user) [^\s:]+:",
        matching(r""" (?:-u|--user) ["']?[^\s:"']{1,64}+:(?![0-9]+\b|\$)(?P<password>[^\s"']++)""", _unless_group),
        reach=80,
    ),
    Detector(
        Rule("PASSWORD", "command_password"),
        r"(?:mysql|maria|mongo|sshpass)[^\n]* -p",
        matching(
            r"""(?:(?:mysql|mariadb)[\w-]{0,8} (?:[^\n|;&]{0,160}? )?-p"""
            r"""|(?:sshpass|mongo\w{0,8}(?: [^\n|;&]{0,160}?)?) -p ?)"""
            r"""["']?(?![$-])(?P<password>[^\s"']++)"""
        ),
        reach=180,
    ),
    Detector(
        Rule("API_KEY", "telegram_key"),
        r"\d{6}:AA[\w-]{10}",
        matching(rf"(?<![0-9])[0-9]{{6,12}}:AA{_TOKEN}{{30,}}+"),
        reach=40,
    ),
    Detector(
        Rule("SECRET", "url_path"),
        rf"/(?:{_BEFORE_A_TOKEN})/[\w-]{{16}}",
        matching(rf"/(?:{_BEFORE_A_TOKEN})/(?=[A-Za-z_-]{{0,32}}[0-9])(?P<secret>{_TOKEN}{{16,}}+)"),
        reach=40,
    ),
    Detector(
        Rule("SECRET", "signed_url"),
        r"(?i)[?&;](?:sig|key|(?:x-[a-z]+-)?signature)=|hooks\.slack\.com/services/|/api/webhooks/",
        matching(
            r"(?i)(?:[?&;](?:sig|key|(?:x-[a-z]{1,8}-)?signature)=(?=[a-z%+/_-]{0,32}[0-9])"
            r"|hooks\.slack\.com/services/|/api/webhooks/(?=[0-9]))(?P<secret>[0-9a-z%+/=_-]{16,}+)"
        ),
        reach=40,
    ),
)
