import json
import re

import pytest

from evalclimb.cases.redact import Redactor
from evalclimb.errors import InputError

KEY = "sk-ant-" + "a1B2" * 8


@pytest.mark.parametrize(
    ("before", "secret", "name"),
    [
        ("Write to ", "ana.o'neil+shop@mail.example.co.uk", "EMAIL"),
        ("Contact...", "zoë@example.org", "EMAIL"),
        ("I'm on ", "+44 20 7946 0958", "PHONE"),
        ("I'm on ", "+14155550134", "PHONE"),
        ("I'm on ", "+1 (415) 555-0134", "PHONE"),
        ("I'm on ", "(415) 555-0134", "PHONE"),
        ("I'm on ", "415.555.0134", "PHONE"),
        ("I'm on ", "07700 900123", "PHONE"),
        ("I'm on ", "01 99 00 12 34", "PHONE"),
        ("Call me at ", "4155550134", "PHONE"),
        ("I paid with ", "4111 1111 1111 1111", "CARD"),
        ("I paid with ", "5555555555554444", "CARD"),
        ("I paid with ", "3782-822463-10005", "CARD"),
        ("Send it to ", "GB82 WEST 1234 5698 7654 32", "ACCOUNT"),
        ("Send it to ", "DE89370400440532013000", "ACCOUNT"),
        ("My account number is ", "12345678", "ACCOUNT"),
        ("sort code: ", "20-00-00", "ACCOUNT"),
        ("Mine is ", "078-05-1120", "ACCOUNT"),
        ("I used ", KEY, "SECRET"),
        ("I used ", "AKIA" + "X7" * 8, "SECRET"),
        ("I used ", "ghp_" + "q9" * 18, "SECRET"),
        ("My password is ", "hunter2!x", "SECRET"),
        ("password: ", "sunshine", "SECRET"),
        ("SECRET_KEY=", "abcdefghijklmnopqrs", "SECRET"),
        ("The CVV is ", "737", "SECRET"),
        ("Authorization: Bearer ", "abc123def456ghi789", "SECRET"),
        ("", "-----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----", "SECRET"),
    ],
)
def test_personal_data_and_secrets_are_replaced_whole(before, secret, name):
    redactor = Redactor()
    redacted = redactor.text(f"{before}{secret}, thanks.")
    assert re.sub(r"_[0-9a-f]{6}\]", "]", redacted).endswith(f"[{name}], thanks.")
    assert redactor.counts == {name.lower(): 1}
    assert redactor.text(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111111 and order number 415-555-0134 are late",
        "ORD-2024-000123, #1234567890 and 112-4567890-1234567",
        "Tracking 1Z999AA10123456784, parcel 9400111899223197428490",
        "I paid $1,234,567.89, then 1 234 567,89 € and +1250000.00",
        "On 2024-03-15 at 14:30:00+01:00, 15.03.2024, 03/15/2024 and 01-02-2024",
        "I opened the account on 2024-03-15; call me on 2024-03-16",
        "Version 10.15.7 on 192.168.100.200, at 1700000000000",
        "My password is wrong, and the token is expired",
    ],
)
def test_order_numbers_amounts_and_dates_survive(text):
    assert Redactor().text(text) == text


def test_one_value_has_one_placeholder_however_it_is_written():
    texts = ["Ana@example.com 415-555-0134", "ana@example.com +1 (415) 555-0134"]
    assert Redactor().text(texts[0]) == Redactor().text(texts[1])
    assert Redactor().text("ana@example.com") != Redactor().text("bo@example.com")


def test_nothing_personal_reaches_the_store_from_any_part_of_a_transcript(build):
    arguments = json.dumps({"to": "ana@example.com", "phone": 4155550134, "password": "sesame"})
    messages = [
        {"role": "user", "content": "I am ana@example.com, member M-77341, order 55012"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]},
        {"role": "tool", "content": '{"card": "4111111111111111"}'},
        {"role": "assistant", "content": "Mailed ana@example.com"},
        {"role": "user", "content": f"Use {KEY}"},
    ]
    result = build([{"messages": messages}], redact_patterns={"member": r"M-\d+|\d{6}"})
    assert result.redacted == {"email": 3, "phone": 1, "card": 1, "secret": 2, "member": 1}
    (case,) = build.cases.values()
    assert re.fullmatch(r"I am \[EMAIL_\w+\], member \[MEMBER_\w+\], order 55012", case.input)
    stored = case.model_dump_json()
    assert not [text for text in ("ana@", "4155550134", "sesame", "4111", KEY) if text in stored]


def test_handwritten_cases_are_redacted_only_on_request(build):
    rows = [{"input": "Is ana@example.com valid?"}]
    assert build(rows).redacted == {}
    assert "is not redacted" in build([{"text": rows[0]["input"]}]).notes[-1]
    assert build((rows, {"redact": True})).redacted == {"email": 1}
    assert build((rows, {"kind": "ticket"})).redacted == {"email": 1}
    assert build((rows, {"kind": "ticket", "redact": False})).redacted == {}


def test_a_pattern_that_never_finishes_is_named(monkeypatch):
    monkeypatch.setattr("evalclimb.cases.redact._PATTERN_TIMEOUT_S", 0.05)
    with pytest.raises(InputError, match=r"redact_patterns\.slow"):
        Redactor({"slow": r"(a|aa)+$"}).text("a" * 80 + "!")
