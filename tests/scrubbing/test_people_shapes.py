"""The shapes that people come in. What is in «» must go, and all else must stay. Every person here is made up."""
# ruff: noqa: RUF001

import re

import pytest

from tests.scrubbing.support import attributes_in, request_of, scrubber

TABLES = [
    "id,surname,\n1,«Oduya»,\n\n2,«Mbeleko»,\n\nThanks, that is all, bye",
    'id,address,surname\n1,"«Flat 2\n4 Fir Cottage»",«Oduya»\n2,,«Mbeleko ✅»',
    "from contextvars import ContextVar, Token\nfrom types import MethodType, TracebackType\n",
    "id  first_name  last_name     plan\n1   «Xolani»      «van der Merwe» gold\n2   «Mei Ling»    «Oduya»     "
    "    free",
    "   id first_name last_name\n0   7     «Xolani»     «Oduya»\n1   8     «Nkechi»     «Okoro»",
    "NAME            EMAIL_OPT   DOB\n«Xolani Oduya»    yes         «1990-01-02»",
    "Customer Name     Balance\n----------------  -------\n«Xolani Oduya»      12.50\n",
    "NAME                     READY   STATUS    RESTARTS   AGE\ncassandra-0              1/1     Running   0   "
    "       4d\nnginx                    1/1     Running   0          4d",
    "NAME      STATUS   AGE\ndefault   Active   4d\nkube-system   Active   4d\nargocd    Active   4d",
    "last_name\n«Oduya»\n«Mbeleko»\n",
    " last_name \n-----------\n «Oduya»\n «Mbeleko»\n(2 rows)",
    "+-----------+\n| last_name |\n+-----------+\n| «Oduya»     |\n+-----------+",
    "┌────┬───────────┐\n│ id │ last_name │\n├────┼───────────┤\n│  1 │ «Oduya»     │\n└────┴───────────┘",
    "-[ RECORD 1 ]----\nfirst_name | «Xolani»\nlast_name  | «Oduya»\nplan       | gold",
    "| Field | Value |\n|---|---|\n| First name | «Xolani» |\n| **Address** | «4 Fir Cottage» |\n| Plan | Gold |",
    '[["id","first_name","last_name"],[1,"«Xolani»","«Oduya»"],[2,"«Li»","«Na»"]]',
    "[('id', 'surname'), (1, '«Oduya»')]",
    '{"rows": [[7, "«Oduya»"]], "columns": ["id", "surname"]}',
    '{"columns": [{"name":"id","type":"int"}, {"name":"surname","type":"text"}], "rows": [[7, "«Oduya»"]]}',
    '{"columns":["id","surname"],"index":[0],"data":[[7,"«Oduya»"]]}',
    '{\n  "columns": [\n    "id",\n    "surname"\n  ],\n  "rows": [\n    [7, "«Oduya»"]\n  ]\n}',
    '{"first_name": {"0": "«Xolani»", "1": "«Nkechi»"}}',
    "INSERT INTO customers (id, first_name, last_name, password) VALUES (1, '«Xolani»', '«O''Duya»', "
    "'«hunter22x»'), (2, '«Li»', NULL, NULL);",
    "insert into users (`name`, `plan`) values ('«Xolani Oduya»', 'gold')",
    "INSERT INTO products (name, price) VALUES ('Ralph Lauren', 3)",
    "INSERT INTO customers (first_name, last_name) VALUES (?, ?), ($1, %s), (:first, :last)",
    "UPDATE customers SET last_name = '«Oduya»' WHERE first_name LIKE '«Xolani»%'",
    "<table><tr><th>Id</th><th>Surname</th></tr><tr><td>1</td><td>«Oduya»</td></tr></table>",
    "import secrets\nimport base64\nimport string",
    "    del password\n    del sha256  # noqa",
    "README.md\nsecret\nfile2.txt\ntoken\nutf8.py",
    "Password\n--------\n1. Open the page",
    "id\nfirst_name\nlast_name\nemail\n",
    "| Column | Type |\n|---|---|\n| first_name | varchar(20) |\n| password | text |\n| address | Text |",
    '[["authorization", "«Bearer abcdefgh1»"], ["accept", "text/html"]]',
]
STRUCTURES = [
    "[(1, '«Maria»', '«Yusupova»', 'Gold'), (2, 'Running', 'Shoes')]",
    '{"address": [{"line": ["«Bole Road 12»"], "city": "Addis Ababa"}], "user": {"name": "GitHub Actions"}}',
    "<customer><id>7</id><name>«Xolani Oduya»</name></customer>",
    '<order><customer id="3">\n  <name>«Xolani»</name>\n</customer><item><name>Water Bottle</name></item></order>',
    '<passenger name="«Xolani Oduya»" seat="4A"/>',
    "<passenger>«Xolani Oduya»</passenger>",
    "<row><name>«Xolani»</name><email/></row>",
    "<dependency><name>Guava</name><version>3</version></dependency>",
    "customer:\n  id: 4\n  name: «Xolani Oduya»\nitem:\n  name: Water Bottle",
    "- name: Install Nginx\n  user: root\n- name: Checkout\n  uses: actions/checkout",
    '{"customer": {"name": "«xolani oduya»"}}',
    '{"name": "«xolani oduya»", "phone": null}',
    '{"name": "«maria garcia»"}',
    '{"name": "«XOLANI ODUYA»", "dob": null}',
    '{"name": "«山田太郎»", "email": null}',
    '{"name": "«Иван Петров»", "email": null}',
    '{"customer": "«محمد الأحمد»"}',
    '{"name": "get_user", "arguments": {"email": null}}',
    '{"name": "search", "email": null}',
    '{"role": "user", "name": "planner", "content": "ok"}',
    '{"user": {"name": "root"}, "owner": {"name": "platform-team"}}',
    '{"fname": "«Xolani»", "lname": "«Oduya»", "mname": "«Thabo»"}',
    '{"first": "«Xolani»", "last": "«Oduya»"}',
    '{"FirstNm": "«Xolani»", "cust_name": "«Nkechi Okoro»", "nickname": "«Xoli»", "sn": "A1"}',
    '{"manager": "«Xolani Oduya»", "emergency_contact": {"name": "«Nkechi»"}, "approved_by": "«Thandeka '
    'Zulu»", "account_holder": "«Oyelaran Bisi»"}',
    '{"manager_name": "«Xolani»", "doctorName": "«Nkechi Okoro»", "package_manager": "Poetry", "client_name": '
    '"«Thandeka Zulu»"}',
    'fname = "data.csv"; open(fname)',
    '{"fname": "report", "dir": "/tmp"}',
    '{"driver": {"name": "Nvidia"}, "db": {"driver": "Postgres Jdbc"}}',
    '{"driver": {"name": "«Xolani Oduya»", "rating": 5}}',
    '{"name": "Running Shoes", "gender": "women"}',
    '{"name": "Pegasus Trail", "gender": "women", "size": 9}',
    '{"name": "«Xolani Oduya»", "gender": "m"}',
    '{"förnamn": "«Xolani»", "efternamn": "«Oduya»", "sukunimi": "«Parata»"}',
]
PROSE = [
    "TRANSFER TO «JOHN SMITH»; SELECT MAX FROM ORDERS",
    "Who reports to «Rangi Te Whiu» and «Gethin ap Rhys»?",
    "Hello! I'm Aria, your virtual assistant.",
    "Hello, Kubernetes! Thanks, Dependabot. Hi Jenkins, hello Terraform.",
    "Flights to Hong Kong, Abu Dhabi, Buenos Aires, Kuala Lumpur, Tel Aviv, Sri Lanka, Costa Rica, Ann Arbor, "
    "Palo Alto, Addis Ababa, Rio de Janeiro, Ho Chi Minh City.",
    "A Mac Mini, a Mac Studio, Morgan Stanley, Goldman Sachs, Wells Fargo, John Deere, Charles Schwab, Ralph "
    "Lauren, Louis Vuitton.",
    "Ruby Gems, Julia Packages, Amazon Aurora, Apache Kafka, Apache Cassandra, Adam Optimizer, Max Tokens, "
    "Jupyter Notebook, Claude Sonnet, Gemma Scope, Ubuntu Jammy, Nvidia Tesla, Delta Airlines, Alaska "
    "Airlines, Visa Infinite, Basic Economy, Diego Garcia Island",
    "This is Nginx returning the 502. It's Redis. I am Groot. Customer: Acme Logistics. Author: Renovate Bot",
    "Hi, I'm «Nkechi» and I need a refund.",
    "Hi, this is «Oluwaseun Adeyemi-Clarke» from accounting.",
    "Hi, «Thandeka» here. My order is late.",
    "hi im «xolani oduya», my zip is «19122»",
    "sure, it's «xolani oduya», and my zip code is «19122»",
    "My name's «Tuiasosopo Faleolo».",
    "Name: «Tuiasosopo Faleolo»\nDOB: «1990-01-02»",
    "- **Name:** «Tuiasosopo Faleolo»\n- **Seat:** 4A",
    "1. «Tuiasosopo Faleolo» (DOB: «1990-01-02»)",
    "Passengers: «Tuiasosopo Faleolo» and «Hinewai Parata»",
    "Passengers:\n1. «Tuiasosopo Faleolo»\n2. «Hinewai Parata»",
    "Please change the passenger from «Hinewai Parata» to «Tuiasosopo Faleolo».",
    "The reservation is under «Hinewai Parata».",
    "Please transfer $200 to «Hinewai Parata» today.",
    "I spoke with «Hinewai» yesterday and «Nkechi Okoro» agreed.",
    "«Nora» agreed, and «Priya» said that «Dmitri»'s laptop is late.",
    "My manager «Tuiasosopo» approved it. Please cc «Priya».",
    "Of course, «Hinewai». Let me check. You're welcome, «Hinewai»!",
    "Thank you, «Tuiasosopo». I found «tuiasosopo_faleolo»_3668.",
    "Thanks,\n«Nguyễn Thị Minh Khai»",
    "Best,\n«Ayodele»\nSupport Team",
    "From: «Hinewai Parata» <«hp@example.org»>\nTo: «Tuiasosopo» <«t@example.org»>",
    "Author: «Hinewai Parata» <«hp@example.org»>\nDate: Mon Jan 4\n\n    Fix it\n\n    Signed-off-by: "
    "«Tuiasosopo Faleolo» <«t@example.org»>",
    "Меня зовут «Иван Петров», мой заказ не пришёл.",
    "Здравствуйте, «Ольга»! Спасибо.",
    "我叫«王伟»，我的订单没到。",
    "私の名前は«山田太郎»です。«佐藤»様、ありがとうございます。",
    "제 이름은 «김민준»입니다.",
    "اسمي «محمد الأحمد»، وأريد المساعدة",
    "मेरा नाम «प्रिया शर्मा» है",
    "My name is «王伟» and I need help. ",
    "Thank you, «민준». Done.",
    "Nazywam się «Zbigniew Wójcik». Jag heter «Åsa Öberg». Benim adım «Gülşen Öztürk».",
    "My name is «Li Na». My name is «Will Price». My name is «An Do».",
    "My name is «Abdul Rahman bin Mohammed Al Saud».",
    "My name is «María José García de la Torre y Ruiz».",
    "My name is «J. R. Okonkwo».",
    "Mr. and Mrs. «O'Neill-Ng» arrive with Dr «Ng».",
    "Hello «Hope», thanks for waiting. Hi «Sunday», sure.",
    "My first name is «Hinewai» and last name is «Parata».",
    "First name «Hinewai», last name «Parata».",
    "My son's name is «Kahurangi» and my wife, «Hinewai Parata», is coming.",
    "Add «Hinewai Parata» as a second passenger.",
    "Order for «Chen Wei» and «Park Ji-woo» and «Kim Min Jun» and «Tran Van Minh».",
    "Ihre Bestellung ist unterwegs. Vielen Dank für Ihre Geduld, wir haben Ihre Neue Lieferadresse gespeichert.",
    "Estimado Cliente, Muchas Gracias por su compra. Buenos Días.",
    "hi im «maria oduya», it's late",
]
STREETS = [
    "Ship to «12 Baker Street», London NW1 6XE.",
    "My address is «Flat 4, 221B Baker Street», London",
    "Ship to «1600 Pennsylvania Ave NW, Washington, DC 20500».",
    "Ship to «350 Broadway, New York, NY 10013».",
    "Ship to «123 MAIN ST APT 4».",
    "ship it to «123 main street» please",
    "Send to «Jalan Sudirman No. 45» or «45 Jalan Ampang», or «ул. Ленина, д. 5», or «Atatürk Caddesi No: 12».",
    "It went to «742 Evergreen Loop» and «88 Harbor View Pike».",
    "There is 1 more way to do it, on the 2 lane road, with 3 hard drive bays.",
    "Please update the address to «12 Te Aro Rise», Wellington",
]
RUNS = [
    ('{"first_name": "«Mark»", "last_name": "«Long»"}', "Mark it done. «Mark» said it took long. markRead stays."),
    (
        '{"first_name": "«Mia»", "last_name": "«Li»"}',
        "id «miaLi»3668 and user«MiaLi» and get«Mia»Profile and myList and LinkedList",
    ),
    (
        '{"first_name": "«Xolani»", "last_name": "«Oduya»"}',
        "/home/«xoduya» and «XolaniOduya»Report.pdf and «xolanio»",
    ),
    (
        "My user id is «hinewai_parata»_1234",
        "The traveler will be «Hinewai Parata»",
    ),
]


def scrubbed(texts):
    request = request_of(*({"input.value": text} for text in texts))
    scrubber().scrub([request], {})
    return [one["input.value"] for one in attributes_in(request)]


@pytest.mark.parametrize("run", [*zip([*TABLES, *STRUCTURES, *PROSE, *STREETS]), *RUNS], ids=lambda run: run[-1][:40])
def test_only_what_is_marked_goes_and_a_second_pass_changes_nothing(run):
    left = scrubbed([re.sub("[«»]", "", text) for text in run])
    assert [re.sub(r"<[A-Z][A-Z_0-9]+>", "#", text) for text in left] == [re.sub("«[^»]*»", "#", text) for text in run]
    assert scrubbed(left) == left
