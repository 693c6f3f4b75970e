"""A payment server commits and then times out, and the card is charged once. Then a guardrail blocks a run.

python examples/undo/payment.py [JOURNAL_URL]
"""

import json
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spanward_guard import Aborted, Call, Guard, Landed, NotLanded, current_call

folder = tempfile.TemporaryDirectory()
guard = Guard(journal=sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder.name}/journal.db")

charges: list[str] = []
orders: set[str] = set()
holds: dict[str, str] = {}
emails: list[str] = []


class Bank(BaseHTTPRequestHandler):
    """It makes a charge for every request, and never answers the first."""

    def do_POST(self) -> None:
        charges.append(self.path)
        if len(charges) == 1:
            threading.Event().wait()
        self.do_GET()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"charged": self.path in charges}).encode())

    def log_message(self, *_: object) -> None:
        pass


bank = ThreadingHTTPServer(("127.0.0.1", 0), Bank)
threading.Thread(target=bank.serve_forever, daemon=True).start()


def ask_bank(method: str, reference: str) -> dict[str, bool]:
    request = urllib.request.Request(f"http://127.0.0.1:{bank.server_port}/{reference}", method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=0.5) as reply:
        return dict(json.load(reply))


def find_charge(call: Call) -> Landed | NotLanded:
    return Landed(call.key) if ask_bank("GET", call.key)["charged"] else NotLanded()


@guard.tool(probe=find_charge)
def charge_card(cents: int) -> str:
    reference = current_call().key
    ask_bank("POST", reference)
    return reference


@guard.tool(effect="read")
def look_up_price(item: str) -> int:
    return 4200


@guard.tool(undo=lambda call: orders.discard(call.arguments["item"]))
def write_order(item: str) -> None:
    orders.add(item)


@guard.tool(
    capture=lambda call: holds.update({call.key: "captured"}),
    undo=lambda call: holds.update({call.key: "released"}),
)
def transfer(cents: int) -> None:
    holds[current_call().key] = "held"


@guard.tool(deferred=True)
def send_email(text: str) -> None:
    emails.append(text)


def check_reply(text: str) -> None:
    if "guaranteed" in text:
        guard.block("the reply makes a financial promise")


with guard.run("pay an invoice") as run:
    charge_card(4200)
print(f"{run.status}; charges: {len(charges)}")

try:
    with guard.run("order a lamp") as run:
        price = look_up_price("lamp")
        write_order("lamp")
        transfer(price)
        send_email("Your lamp is on its way.")
        check_reply("Its value is guaranteed to rise.")
except Aborted as abort:
    hold = ", ".join(holds.values())
    print(f"{run.status} by a {abort.rule}; orders: {len(orders)}, hold: {hold}, e-mails: {len(emails)}")
