import json
import random
import re

import phonenumbers
import pytest

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.errors import InputError
from evalclimb.stages.cases.redaction.redactor import Redactor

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
        ("I log in from ", "203.0.113.7", "IP"),
        ("It runs on ", "10.0.0.5", "IP"),
        ("My IP address is ", "5.9.12.77", "IP"),
        ("It came from ", "2001:db8:85a3::8a2e:370:7334", "IP"),
        ("I live at ", "4 Marsh Lane, Leeds LS1 4AP", "ADDRESS"),
        ("It is ", "742 Evergreen Terrace, Apt 4B, Springfield, IL 62704", "ADDRESS"),
        ("It is ", "135 S. LaSalle, Ste 3300, Chicago, IL 60603", "ADDRESS"),
        ("deliver to ", "221b baker street", "ADDRESS"),
        ("Ich wohne in der ", "Hauptstraße 5, 10115 Berlin", "ADDRESS"),
        ("J'habite ", "12 rue de la Paix", "ADDRESS"),
        ("Write to ", "PO Box 1142", "ADDRESS"),
        ("DOB: ", "03/14/1985", "BIRTH_DATE"),
        ("My date of birth on file is ", "1985-03-14", "BIRTH_DATE"),
        ("I was born in Leeds on the ", "14th of March 1985", "BIRTH_DATE"),
        ("My son was born on ", "March 14, 2024", "BIRTH_DATE"),
        ("Geburtsdatum ", "14.03.1985", "BIRTH_DATE"),
        ("我的生日是", "1985年3月14日", "BIRTH_DATE"),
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
        "Version 10.15.7 on 127.0.0.1 and 0.0.0.0, mask 255.255.255.0, at 1700000000000",
        "I upgraded from 10.2.0.1 to 192.1.0.4, firmware 10.0.33.101, build: 61.2.0.110",
        "Oracle 11.2.0.4 and app 2.24.5.76 on Chrome/120.0.0.0 with lib==40.1.2.3, see 1.3.6.1.4.1",
        "At 12:30:45, x[2000::2] and std::vec",
        "It is her birthday on 12 March 2027. Mr Dobson came on 3 May 2010",
        "I was born here. I joined on 2010-03-15",
        "I have 2 Google Drive accounts, walked to 3 miles down the road, won 2 First Place medals",
        "Order 123 went to Austin, TX 78701; the 2019 Supreme Court ruling",
        "My password is wrong, and the token is expired",
        "订单号是13812345678\uff0c金额1000或2000或3000元。password: 我忘记了怎么办",
        "Bestellnummer 030 123456, für 1.234.567.890 € in 2019\u20132024",
        "token = tokenizer.encode(text) raises an error",
        "api_key = os.environ['KEY']; login(password=self.password, token=access_token)",
        'secret: ${{ secrets.DEPLOY }}, "api_key": "<your-key>", pad_token="[PAD]x"',
        "git clone git@github.com:acme/shop.git hangs, as does ssh -p 22 root@db.example.com",
        "the file logo@2x.png is blurry since react@18.2.0-next.beta",
        "token = lexer.next_token; password = form.password.data; password = user_input",
        "let token = Token::new(1); token = $token; token = &lexer->current; token = *ptr++;",
        "token = jwt.encode(payload,\n key); login(token=token_id, password=password)",
        "PWD=/home/kim/app password = ******** on GPIO pin 101",
        "git@github.com: Permission denied, says root@ip-10-0-0-1.ec2.internal:~#",
        "hero@2x.heic, x/net@v0.1.0-beta.rc, react@latest.min.mjs and y = x@self.weight",
        "请联系@客服.谢谢",
    ],
)
def test_order_numbers_amounts_and_dates_survive(text):
    assert Redactor().text(text) == text


PRIVATE = [
    "kim@example.org",
    "4111 1111 1111 1111",
    "5555555555554444",
    "415-555-0134",
    "+81 3-1234-5678",
    "010-2345-6789",
    "(11) 96123-4567",
    "078-05-1120",
    "DE89 3704 0044 0532 0130 00",
    KEY,
]
WORDS = [
    "请尽快联系",
    "ユーザー",
    "입니다",
    "ขอบคุณ",
    "спасибо",
    "شكرا",
    "תודה",
    "कृपया",
    "ευχαριστώ",
]
GAPS = ["", "", " ", "\u00a0", "\u3000", "\n", "\u200b", "\u202a", "。", "\uff0c", "\u2014"]


@pytest.mark.parametrize("seed", range(5))
def test_a_value_goes_and_its_neighbours_stay_whatever_the_script_or_spacing(seed):
    rng = random.Random(seed)
    for _ in range(200):
        value = rng.choice(PRIVATE).replace(" ", rng.choice(" \u00a0\u202f\u2009\u3000"))
        if value != KEY:
            zero = ord(rng.choice("0\uff10\u0660\u0966"))
            value = value.translate({ord("0") + n: zero + n for n in range(10)})
            value = value.replace("-", rng.choice("-\u2011\u2013\u2212\uff0d\u30fc"))
        before, after = rng.choice(WORDS) + rng.choice(GAPS), rng.choice(GAPS) + rng.choice(WORDS)
        redacted = Redactor().text(before + value + after)
        assert re.sub(r"\[[A-Z]+_\w{6}\]", "*", redacted) == f"{before}*{after}", value


@pytest.mark.parametrize(
    "marked",
    [
        "我的手机号是<13812345678>请尽快联系",
        "请打<13812345678>\uff0c<13912345678>",
        "カード番号は<4111111111111111>です",
        "请发邮件到<kim@example.org>然后帮我退款",
        "密码是<hunter2>登录不了",
        "PINコードは<4821>です",
        "비밀번호는 <s3cret!>입니다",
        "Mein Passwort ist <Sommer24>, Telefon <0301234567>.",
        "пишите на <иван@почта.рф> завтра",
        "password = <new-Secret9> secret: <data.Xk29fj3>",
        "Contact...<zoë@example.org>.Thanks",
        "password: <Xk9(2mz> or token = '<load(x)9>'",
        "邮箱是<张三@例子.中国>请回复",
        "卡号<6222 0212 3456 7890 123>谢谢",
        "주민등록번호 <900101-1234567> 입니다",
        "मेरा नंबर <9876543210> है",
        "密码\uff1a<abcdefgh>。安全码<737>",
        "Die PIN lautet <4821>, my PIN was <1234>, security code <737>, password: <MyKey>",
        "Tel: <030/12345678> or <0049 171 1234567>, mi número es <612 345 678>",
        "call <415 \u2013 555 \u2013 0134>, SSN <078 05 1120>, iban <de89 3704 0044 0532 0130 00>",
        "<4111\t1111\t1111\t1111> or <4111 - 1111 - 1111 - 1111> or <3782  822463  10005>",
    ],
)
def test_words_of_other_languages_mark_a_value_and_stay(marked):
    redacted = Redactor().text(re.sub("[<>]", "", marked))
    assert re.sub(r"\[[A-Z]+_\w{6}\]", "*", redacted) == re.sub("<.*?>", "*", marked)


@pytest.mark.parametrize("region", ["GB", "DE", "FR", "NL", "BR", "IN", "CN", "JP", "KR", "RU"])
def test_a_number_in_a_countrys_own_layout_is_replaced_whole(region):
    number = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    written = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    assert Redactor().text(f"It is {written}.") == "It is [PHONE_000001]."


@pytest.mark.parametrize(
    "text", ["My PIN is {}", "Call 415-555-{}", "I am u{}@example.com", "I am M-{}"]
)
def test_a_placeholder_says_nothing_of_its_value(text):
    redacted = {Redactor({"member": r"M-\d+"}).text(text.format(pin)) for pin in (1234, 9876)}
    assert len(redacted) == 1


def test_each_conversation_numbers_its_own_values(build):
    tickets = ["PIN 1111, not PIN 2222: PIN 1111", "It is PIN 2222"]
    build(([{"input": text} for text in tickets], {"kind": "ticket"}))
    assert {re.sub(r"\D*0{5}|\]", "", text) for text in build.cases} == {"121", "1"}


@pytest.mark.slow
def test_a_spacy_pipeline_finds_names_that_no_field_gives(build):
    pipeline = pytest.importorskip("spacy").blank("en")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "PERSON", "pattern": "Ana Quill"}])
    pipeline.to_disk(build.folder / "people")
    text = "Ana Quill moved from 4 Marsh Lane, Leeds LS1 4AP to Hauptstraße 5, 10115 Berlin in May"
    tickets = [{"input": text}], {"kind": "ticket"}
    build(tickets, redact_names=str(build.folder / "people"))
    assert list(build.cases) == [
        "[NAME_000001] moved from [ADDRESS_000001] to [ADDRESS_000002] in May"
    ]
    with pytest.raises(InputError, match="spacy download missing"):
        build(tickets, redact_names="missing")


def test_one_value_has_one_placeholder_however_it_is_written():
    texts = ["Ana@example.com 415-555-0134", "ana@example.com +1 (415) 555-0134"]
    assert Redactor().text(texts[0]) == Redactor().text(texts[1])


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


def test_a_scenario_and_metadata_are_kept_and_redacted(build):
    rows = [{"scenario": f"You are ana@example.com, {n}", "metadata": {"pin": 4821}} for n in "ab"]
    assert build((rows, {"redact": True})).cases == 2
    assert build.cases[""].metadata == {"pin": "[SECRET_000001]"}
    assert "ana@" not in build.stored_text


@pytest.mark.parametrize("key", ["input", "text"])
def test_every_source_is_redacted_unless_it_says_otherwise(build, key):
    rows = [{key: "Is ana@example.com valid?"}]
    for keys in ({}, {"kind": "ticket"}, {"kind": "handwritten", "redact": True}):
        assert build((rows, keys)).redacted == {"email": 1}
    assert "ana@" not in build.stored_text
    for keys in ({"kind": "handwritten"}, {"kind": "ticket", "redact": False}):
        assert build((rows, keys)).redacted == {}


def test_a_log_that_is_taken_for_handwritten_cases_is_redacted(build):
    assert build([{"scenario": {"personal": {"email": "buyer@example.com"}}}]).cases == 1
    assert "buyer@" not in build.stored_text


SIGNED = "Ana here, will you bill me? I am ana quill.\nRegards, QUILL, Ana"


@pytest.mark.parametrize(
    "record",
    [
        {"text": SIGNED, "Customer Name": "Ana Quill"},
        {"text": SIGNED, "first_name": "Ana", "last_name": "Quill"},
        {"text": SIGNED, "name": "Ana Quill"},
        {"text": SIGNED, "from": "Ana Quill <aq@example.com>"},
        {"subject": "Ana", "description": SIGNED, "via": {}, "requester": {"name": "Ana Quill"}},
        {"Issue key": "A-1", "Summary": SIGNED, "Reporter": "Ana Quill"},
        {"source": {"body": SIGNED, "author": {"type": "user", "name": "Ana Quill"}}},
        {"messages": [{"role": "user", "content": SIGNED}], "metadata": {"user_name": "Ana Quill"}},
        {"run_type": "chain", "id": "1", "inputs": {"question": SIGNED, "customer": "Ana Quill"}},
    ],
)
def test_the_name_that_a_record_gives_is_replaced(build, record):
    build([record])
    assert re.findall(r"\bana\b|quill", build.stored_text) == []
    assert "here, will you bill me?" in "".join(build.cases)


def test_a_name_spares_plain_words_titles_and_other_records(build):
    rows = [
        {"text": "Hi, this is bill. Why is my bill so high? Bill Rose", "customer": "Bill Rose"},
        {"text": "Is the Rose teapot in stock?", "customer": "Premium"},
        {"text": "Who wrote Emma, Jane Austen?", "name": "Emma", "author": "Jane Austen"},
    ]
    build(rows)
    assert set(build.cases) == {
        "Hi, this is [NAME_000001]. Why is my bill so high? [NAME_000001]",
        *(row["text"] for row in rows[1:]),
    }


def test_a_full_name_under_any_kind_of_name_is_replaced_where_it_is_a_persons(build):
    rows = [
        {"text": "Flat 2 is cold, says Li Wen", "Tenant Name": "Li Wen", "Rider Name": ""},
        {"text": "My bike is late. Thanks, Tom Berg", "Tenant Name": "", "Rider Name": "Tom Berg"},
        {"text": "Is the Rose Teapot in stock?", "Tenant Name": "", "Rider Name": "Rose Teapot"},
    ]
    build(rows)
    assert set(build.cases) == {
        "Flat 2 is cold, says [NAME_000001]",
        "My bike is late. Thanks, [NAME_000001]",
        rows[2]["text"],
    }


def test_a_value_that_is_known_from_elsewhere_in_its_record_is_replaced(build):
    profile = json.dumps({"first_name": "Mia", "last_name": "Lind"})
    messages = [
        {"role": "user", "content": "It is account 55667788, for 1 Old Forge"},
        {"role": "assistant", "content": "What is your date of birth, and when do you fly?"},
        {"role": "user", "content": "5 April 1990, and 20 May 2027"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "content": profile},
        {"role": "assistant", "content": "Thanks Mia, I found 55667788"},
    ]
    build([{"messages": messages, "street": "1 Old Forge"}])
    assert re.findall("55667788|old forge|april 1990|mia|lind|may 2027", build.stored_text) == [
        "may 2027"
    ]


def test_a_build_stops_if_answers_depend_on_what_is_redacted(build):
    rows = [{"input": f"Balance of account {n}4455667?", "expected": f"${n}"} for n in range(100)]
    with pytest.raises(InputError, match=r"1 case of 100 .* `build: {redact_except: \[account\]}`"):
        build(rows)
    assert not build.files

    rows[0]["input"] += " Mail ana@example.com"
    result = build(rows, redact_except=["account"])
    assert (result.cases, result.redacted) == (100, {"email": 1})


def test_a_build_stops_if_the_answers_themselves_are_redacted(build):
    rows = [{"input": f"Where is db{n}?", "expected": f"10.0.0.{n}"} for n in range(1, 9)]
    with pytest.raises(InputError, match=r"expected answer of 8 records.*redact_except: \[ip\]"):
        build(rows)


def test_a_few_tickets_that_redaction_makes_alike_get_a_note(build):
    rows = [{"input": f"Is {n} odd?", "expected": n % 2} for n in range(200)]
    rows += [{"input": f"Call 415-555-013{n}", "expected": n} for n in (0, 1)]
    rows += [{"input": f"Mail u{n}@example.com", "expected": 0} for n in range(20)]
    result = build(rows)
    assert (result.cases, len(result.ambiguous)) == (202, 1)
    assert "1 case of 2 records" in result.notes[-1]


def test_a_hashed_placeholder_of_a_stored_case_is_numbered():
    case = Case(id="c", input="Not [EMAIL_3f9a1c] but [EMAIL_0a1b2c]", expected="[EMAIL_0a1b2c]")
    again = Redactor().case(case)
    assert (again.input, again.expected) == (
        "Not [EMAIL_000001] but [EMAIL_000002]",
        "[EMAIL_000002]",
    )


def test_a_pattern_that_never_finishes_is_named(monkeypatch):
    monkeypatch.setattr("evalclimb.stages.cases.redaction.redactor._PATTERN_TIMEOUT_S", 0.05)
    with pytest.raises(InputError, match=r"redact_patterns\.slow"):
        Redactor({"slow": r"(a|aa)+$"}).text("a" * 80 + "!")


def test_the_diff_of_a_labelled_output_is_redacted():
    case = Case(id="c", input="Fix it.", logged=Output(diff="+owner = 'kim@example.org'"))
    assert Redactor().case(case).logged.diff.startswith("+owner = '[EMAIL_")
