"""What looks like a log is redacted, a doubt is said aloud, and a user's own JSON is left alone."""

import json

import pytest

from evalclimb.ground.base.errors import InputError

ASKED = [{"role": "user", "content": "Write to kim@example.org"}]


@pytest.mark.parametrize(
    "record",
    [
        {"input": "Write to kim@example.org", "output": "Done", "timestamp": "2026-03-02"},
        {"input": '"Write to kim@example.org"', "output": '"Done"', "created": "2026-03-02"},
        {"input": "Write to kim@example.org", "output": "Done", "start_time": "2026-03-02"},
        {"prompt": "Write to kim@example.org", "response": "Done", "model": "m"},
        {"user_message": "Write to kim@example.org", "bot_response": "Done", "session_id": "s"},
    ],
)
def test_a_table_that_looks_like_a_log_is_redacted_and_keeps_its_answer(read, record):
    found = read([record])
    (case,) = found.cases
    assert (case.kind, case.input[:16], case.logged.answer) == (
        "transcript",
        "Write to [EMAIL_",
        "Done",
    )
    assert "kim@example.org" in read([record], kind="handwritten").cases[0].input


@pytest.mark.parametrize(
    "given",
    [
        {"role": "user", "name": "kim@example.org"},
        {"question": "Write to kim@example.org", "model": "K2", "tier": 2},
        [{"type": "agent", "id": 1}, {"type": "customer", "email": "kim@example.org"}],
        [{"type": "lead", "value": 5}, {"type": "contact", "value": "kim@example.org"}],
        [{"role": "admin", "name": "kim@example.org"}],
        {"order": {"items": [{"type": "text", "text": "kim@example.org"}]}},
    ],
)
def test_a_users_own_json_input_stays_as_it_is(read, given):
    for written in (given, json.dumps(given)):
        for more in ({"expected": "a"}, {}):
            found = read([{"input": written, **more}], redact=False)
            assert (found.cases[0].input, found.notes) == (json.dumps(given), [])
    logged = read([{"messages": [{"role": "user", "content": json.dumps(given)}]}], redact=False)
    assert logged.cases[0].input == json.dumps(given)


def test_an_input_that_holds_messages_is_refused_with_the_key_that_settles_it(read):
    case = {"input": {"tenant": 7, "chat": ASKED}, "expected": "Done"}
    with pytest.raises(InputError, match=r"serialised.*`input: input\.chat`"):
        read([case])
    assert read([case], input="input.chat", redact=False).cases[0].input == ASKED[0]["content"]
    assert read([case], kind="handwritten").cases[0].input == json.dumps(case["input"])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ASKED * 9)[:-40],
        "[HumanMessage(content='Hello', additional_kwargs={})]",
        json.dumps({"model": "m", "messages": ASKED})[:34],
        f"INFO request: {json.dumps(ASKED)}",
        "ChatRequest(message='Hello', user='u')",
        "<start_of_turn>user\nHello<end_of_turn>",
        "<|im_start|>user\nHello<|im_end|>",
        "\n\nHuman: Hello\n\nAssistant:",
    ],
)
def test_messages_that_cannot_be_read_are_never_an_input(read, text):
    found = read([{"text": text}, {"text": "Customer: Hello\nAgent: Hi"}])
    assert [case.input for case in found.cases] == ["Customer: Hello\nAgent: Hi"]
    assert "looks like serialised" in found.skipped[0].reason


@pytest.mark.parametrize(
    "wrapped",
    [
        {"role": "user", "content": "Hi"},
        {"role": "user", "parts": [{"text": "Hi"}]},
        [{"type": "text", "text": "Hi"}],
        {"messages": [{"role": "user", "content": "Hi"}], "stream": True},
        {"contents": [{"parts": [{"text": "Hi"}]}]},
        {"model": "m", "prompt": "Hi"},
        {"args": ["Hi"], "kwargs": {}},
    ],
)
def test_a_serialised_message_or_request_is_unwrapped_wherever_it_stands(read, wrapped):
    text = json.dumps(wrapped)
    for record in ({"input": wrapped}, {"text": text}, {"messages": [{"user": text}]}):
        assert read([record]).cases[0].input == "Hi"


@pytest.mark.parametrize(
    "content", [{"text": "Hi", "files": []}, [{"kind": "text", "value": "Hi"}]]
)
def test_a_logged_object_that_holds_only_the_words_is_unwrapped(read, content):
    assert read([{"messages": [{"role": "user", "content": content}]}]).cases[0].input == "Hi"


def test_a_logs_own_request_is_opened(read):
    row = {"input": {"query": "Hi", "user_id": 7}, "output": "Hello", "latency": 1}
    (case,) = read([row]).cases
    assert (case.input, case.logged.answer) == ("Hi", "Hello")
    with pytest.raises(InputError, match=r"'input\.complaint'"):
        read([row | {"input": {"complaint": "Hi"}}])


def test_missing_answers_name_the_key_that_settles_it(read):
    rows = [{"messages": [{"role": "user", "content": q}], "reply_md": "Done"} for q in "abc"]
    with pytest.raises(InputError, match=r"3 of 3 .*`expected: reply_md`.*`logged: reply_md`"):
        read(rows)
    found = read(rows, logged="reply_md")
    assert (found.notes, found.cases[0].logged.answer) == ([], "Done")
    assert "have no answer" in read(rows, metadata="reply_md").notes[0]


def test_a_log_keeps_its_right_answer_and_lists_the_text_that_it_leaves_out(read):
    found = read([{"messages": ASKED, "ground_truth": "Done", "manual": "Be very kind", "id": 1}])
    assert (found.cases[0].expected, found.notes[0][-19:]) == ("Done", "not used: 'manual'.")


def test_a_trace_that_names_no_question_is_kept_whole_only_on_request(read):
    given = {"lang": "en", "complaint": "My kettle leaks"}
    trace = {"id": "t", "timestamp": "2026-03-02", "projectId": "p", "input": given, "output": "A"}
    with pytest.raises(InputError, match=r"`input: input\.complaint`"):
        read([trace])
    assert read([trace], input="input.complaint").cases[0].input == "My kettle leaks"
    (case,) = read([trace], kind="handwritten").cases
    assert (case.input, case.logged.answer) == (json.dumps(given), "A")


def test_speakers_without_roles_are_guessed_aloud(read):
    found = read("conversation_id,sender,text\n1,Kim,Hi\n1,Kim,It leaks\n1,Lee,Sorry\n")
    (case,) = found.cases
    assert (case.input, case.logged.answer) == ("Hi\nIt leaks", "Sorry")
    assert "A `role` column" in found.notes[0]


@pytest.mark.parametrize("person", ["member", "Patient", "guest"])
def test_a_word_for_a_customer_is_the_users_role(read, person):
    turns = [{"speaker": person, "text": "Hi"}, {"speaker": "bot", "text": "Hello"}]
    (case,) = read([{"turns": turns}]).cases
    assert (case.input, case.logged.answer) == ("Hi", "Hello")


def test_a_title_is_never_taken_for_a_conversation_whose_speakers_are_unknown(read):
    with pytest.raises(InputError, match="unknown role 'Kim'"):
        read([{"title": "A title", "lines": [{"speaker": "Kim", "text": "Hi"}]}])


def test_rows_that_name_no_conversation_ask_for_its_column(read):
    rows = "visit,sender,text\n1,customer,a\n1,agent,b\n2,customer,c\n2,agent,d\n"
    assert "with `group`" in read(rows).notes[0]
    found = read(rows, group="visit")
    assert ([case.input for case in found.cases], found.notes) == (["a", "c"], [])


def test_outputs_that_are_taken_for_right_answers_say_so(read):
    example = {"inputs": {"question": "Why?"}, "outputs": {"answer": "So"}}
    assert "`input` and `logged`" in read([example]).notes[0]
    assert read([example | {"dataset_id": "d"}]).notes == []


def test_a_data_sets_labels_are_no_speakers(read):
    found = read("text,author\nOne,ai\nTwo,human\n", expected="author")
    assert [(case.input, case.expected) for case in found.cases] == [
        ("One", "ai"),
        ("Two", "human"),
    ]
