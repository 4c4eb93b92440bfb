import json
import re

import pytest

from evalclimb.ground.base.errors import InputError
from evalclimb.stages.cases.preview import preview

# Cases with `turn: first` and with `turn: each`, tool calls, and how the first input starts.
FACTS = {
    "anthropic_messages/sdk_tool_exchanges.json": (1, 1, 1, "What's the weather in SF in Celsius?"),
    "anthropic_messages/lingua_request.json": (
        1,
        1,
        1,
        "What's the weather like in San Francisco?",
    ),
    "anthropic_batch/rubyllm_requests.json": (2, 2, 0, "What is 2 + 2?"),
    "openai_chat/foundry_stock_toolcall.jsonl": (10, 10, 5, "Can you provide the highest and"),
    "openai_chat/evalprotocol_airline.jsonl": (2, None, 8, "Hi! I\u2019d like to book a flight"),
    "claude_code/viewer_short.jsonl": (1, 1, 12, "/init"),
    "claude_code/codelog_representative.jsonl": (1, 4, 2, "Hello Claude! Can you help me"),
    "claude_code/scout_compaction.jsonl": (1, 2, 0, "Start a long conversation"),
    "otel_genai/agentevals_tempo_prompt_n.json": (1, 1, 1, "list all helm releases"),
    "otel_genai/evalscope_structured.otlp.json": (1, 1, 1, "What is the capital of France?"),
    "otel_genai/strands_pydantic_flat.json": (1, 1, 1, "What's the weather like in Seattle"),
    "openinference/agentprism_rag.otlp.json": (1, 1, 0, "what was meta's revenue in Q4 2023"),
    "openinference/strands_openai_agents_flat.json": (1, 1, 1, "What is 42 multiplied by 17"),
    "langfuse/langfuse_openai_agents.json": (1, 1, 1, "What's the weather in Tokyo?"),
    "langsmith/skills_top_customers.jsonl": (1, 1, 3, "Who are the top 5 customers"),
    "langsmith/sdk_wrap_openai.json": (1, 1, 0, "howdy"),
    "sharegpt/llamafactory_toolcall_30.json": (30, 79, 22, "Hi, I have some ingredients"),
    "snowflake_events/trulens_record_root.json": (1, 1, 0, "What is the best coffee?"),
    "snowflake_events/trulens_events_pandas.csv": (2, 2, 0, "test"),
    "zendesk/embulk_incremental_tickets.json": (4, 4, 0, "ticket1"),
    "zendesk/gozendesk_tickets.json": (2, 2, 0, "Mail to create fixture ticket for testing\n"),
    "zendesk/gozendesk_comments.json": (1, 2, 0, "Mail to create fixture ticket for testing"),
    "jira_csv/poinz_server.csv": (4, 4, 0, "Something something Summary"),
    "github_issues/rest_octokit_page1.json": (3, 3, 0, "Test issue 13"),
    "promptfoo/self_grading.csv": (10, 10, 0, "name: Bob\nquestion: Can you help me find"),
    "promptfoo/csv_metadata.csv": (3, 3, 0, "machine learning"),
    "promptfoo/promptfooconfig.yaml": (5, 5, 0, "Yes"),
    "inspect/biology_qa.jsonl": (20, 20, 0, "Hansen's disease is more commonly known"),
    "inspect/samples_metadata.jsonl": (1, 1, 0, "Say 'Hello, World'"),
}
NO_INPUT = {
    "anthropic_messages/lingua_response.json": "response with no request",
    "anthropic_batch/rubyllm_results.jsonl": "results hold no prompts",
}


def tool_calls(found):
    replies = [case.logged.transcript for case in found.cases if case.logged]
    later = [case.later_turns for case in found.cases]
    return [call for part in replies + later for message in part for call in message.tool_calls]


def test_every_sample_has_its_facts_listed(public_data):
    samples = public_data / "samples"
    names = {str(path.relative_to(samples)) for path in samples.glob("[a-z]*/*")}
    assert names == {*FACTS, *NO_INPUT}


@pytest.mark.parametrize("name", FACTS)
def test_a_sample_gives_its_facts(public_data, name):
    cases, turns, calls, start = FACTS[name]
    found = preview(public_data / "samples" / name)
    assert found.format == ("table" if "biology" in name else name.partition("/")[0])
    assert (len(found.cases), len(tool_calls(found))) == (cases, calls)
    assert found.cases[0].input.startswith(start)
    assert not turns or len(preview(public_data / "samples" / name, turn="each").cases) == turns


@pytest.mark.parametrize("name", NO_INPUT)
def test_a_part_with_no_input_says_what_is_missing(public_data, name):
    with pytest.raises(InputError, match=NO_INPUT[name]):
        preview(public_data / "samples" / name)


def test_logged_answers_are_kept_and_never_expected(public_data):
    batch = preview(public_data / "samples/anthropic_batch").cases
    assert [(case.logged.answer, case.expected) for case in batch] == [
        ("4", None),
        ("Jupiter", None),
    ]
    (rag,) = preview(public_data / "samples/openinference/agentprism_rag.otlp.json").cases
    assert (len(rag.logged.context), "$40.1 billion" in rag.logged.answer) == (3, True)


def test_tau_airline_keeps_each_result_with_its_call_and_no_answer_key(public_data):
    path = public_data / "datasets/tau_airline/gpt-4o-airline-40.json"
    found, runs = preview(path, redact=False), json.loads(path.read_text())
    logged = [(m["name"], m["content"]) for run in runs for m in run["traj"] if m["role"] == "tool"]
    assert (len(found.cases), len(logged)) == (40, 236)
    assert sorted((call.name, call.result) for call in tool_calls(found)) == sorted(logged)
    everything = found.model_dump_json()
    assert not any(run["info"]["task"]["instruction"][:40] in everything for run in runs)
    assert "gt_data_hash" not in everything


def test_public_tables_give_every_row(public_data):
    for name, rows in {"banking77/test.csv": 3080, "nq301/NQ301_human.tsv": 1490}.items():
        found = preview(public_data / "datasets" / name)
        assert (len(found.cases), found.skipped) == (rows, [])


def test_each_log_that_was_misread_gives_its_one_conversation(public_data):
    logs = [p for p in (public_data / "inputs").iterdir() if p.stem not in ("README", "text")]
    assert len(logs) >= 11
    for path in logs:
        found = preview(path)
        (case,) = found.cases
        assert re.fullmatch(r"My kettle leaks, write to \[EMAIL_\w+\]", case.input), path.name
        assert (path.name, case.kind in ("transcript", "ticket"), case.logged.answer) == (
            path.name,
            True,
            "I have sent a return label.",
        )
        assert (case.history, found.notes, found.skipped) == ((), [], [])
