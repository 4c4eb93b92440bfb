"""One conversation gives one case, whichever provider spoke it and whichever envelope holds it."""

import csv
import io
import json
import random
from typing import NamedTuple

import pytest

TEXTS = [
    "My kettle leaks",
    'She said "no", twice',
    "第一行\n第二行",
    "a, b; c\td",
    "[1] is the source",
    "{curly} 100% \\ done",
    "007",
    "user: not a role",
    "It's 5 € 👍",
]


class Turn(NamedTuple):
    question: str
    preamble: str
    arguments: dict | None
    result: str
    answer: str


def turns_of(rng):
    def text(tag):
        return f"{rng.choice(TEXTS)} {tag}{rng.randrange(10)}"

    def arguments():
        return rng.choice([None, {"order": rng.randrange(9), "note": text("n")}])

    count = rng.randint(1, 3)
    return [Turn(text("q"), text("p"), arguments(), text("r"), text("a")) for _ in range(count)]


def anthropic(turn):
    call = {"type": "tool_use", "id": "c", "name": "find", "input": turn.arguments}
    result = {"type": "tool_result", "tool_use_id": "c", "content": turn.result}
    thought = {"type": "thinking", "thinking": "Hm"}
    return (
        {"role": "user", "content": turn.question},
        [
            {"role": "assistant", "content": [{"type": "text", "text": turn.preamble}, call]},
            {"role": "user", "content": [result]},
        ],
        {"role": "assistant", "content": [thought, {"type": "text", "text": turn.answer}]},
    )


def chat_completions(turn):
    call = {"id": "c", "function": {"name": "find", "arguments": json.dumps(turn.arguments)}}
    return (
        {"role": "user", "content": turn.question},
        [
            {"role": "assistant", "content": turn.preamble, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": turn.result},
        ],
        {"role": "assistant", "content": turn.answer},
    )


def responses(turn):
    def spoken(text):
        content = [{"type": "output_text", "text": text}]
        return {"type": "message", "role": "assistant", "content": content}

    call = {"call_id": "c", "name": "find", "arguments": json.dumps(turn.arguments)}
    return (
        {"role": "user", "content": [{"type": "input_text", "text": turn.question}]},
        [
            {"type": "reasoning", "summary": []},
            spoken(turn.preamble),
            {"type": "function_call", **call},
            {"type": "function_call_output", "call_id": "c", "output": turn.result},
        ],
        spoken(turn.answer),
    )


def gemini(turn):
    call = {"functionCall": {"name": "find", "args": turn.arguments}}
    result = {"functionResponse": {"name": "find", "response": turn.result}}
    return (
        {"role": "user", "parts": [{"text": turn.question, "inline_data": None}]},
        [
            {"role": "model", "parts": [{"text": turn.preamble}, call]},
            {"role": "user", "parts": [result]},
        ],
        {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": turn.answer}]},
    )


def converse(turn):
    call = {"toolUse": {"toolUseId": "c", "name": "find", "input": turn.arguments}}
    result = {"toolResult": {"toolUseId": "c", "content": [{"text": turn.result}]}}
    return (
        {"role": "user", "content": [{"text": turn.question}, {"cachePoint": {"type": "default"}}]},
        [
            {"role": "assistant", "content": [{"text": turn.preamble}, call]},
            {"role": "user", "content": [result]},
        ],
        {"role": "assistant", "content": [{"reasoningContent": {}}, {"text": turn.answer}]},
    )


def vercel(turn):
    tool = {"toolCallId": "c", "toolName": "find"}
    call = {"type": "tool-call", **tool, "input": turn.arguments}
    result = {"type": "tool-result", **tool, "output": {"type": "text", "value": turn.result}}
    return (
        {"role": "user", "content": [{"type": "text", "text": turn.question}]},
        [
            {"role": "assistant", "content": [{"type": "text", "text": turn.preamble}, call]},
            {"role": "tool", "content": [result]},
        ],
        {"role": "assistant", "content": [{"type": "text", "text": turn.answer}]},
    )


def vercel_ui(turn):
    call = {"type": "tool-find", "toolCallId": "c", "input": turn.arguments, "output": turn.result}
    loop = [{"type": "text", "text": turn.preamble}, call, {"type": "step-start"}]
    parts = [*(loop if turn.arguments else ()), {"type": "text", "text": turn.answer}]
    question = {"role": "user", "parts": [{"type": "text", "text": turn.question}]}
    return question, [], {"role": "assistant", "parts": parts}


def pydantic_ai(turn):
    def message(kind, *parts):
        return {"kind": kind, "parts": list(parts)}

    def part(kind, content):
        return {"part_kind": kind, "content": content}

    tool = {"tool_name": "find", "tool_call_id": "c"}
    call = {"part_kind": "tool-call", **tool, "args": turn.arguments}
    return (
        message("request", part("system-prompt", "Rules"), part("user-prompt", turn.question)),
        [
            message("response", part("text", turn.preamble), call),
            message("request", part("tool-return", turn.result) | tool),
        ],
        message("response", part("thinking", "Hm"), part("text", turn.answer)),
    )


def langchain(turn):
    def message(name, content, **more):
        return {"lc": 1, "id": ["langchain", name], "kwargs": {"content": content, **more}}

    call = {"id": "c", "name": "find", "args": turn.arguments, "type": "tool_call"}
    return (
        message("HumanMessage", turn.question),
        [
            message("AIMessage", turn.preamble, tool_calls=[call]),
            message("ToolMessage", turn.result, tool_call_id="c"),
        ],
        message("AIMessage", turn.answer),
    )


# Each provider's messages, and the keys of its request and of its response.
PROVIDERS = {
    anthropic: ("messages", lambda reply: reply | {"stop_reason": "end_turn"}),
    chat_completions: ("messages", lambda reply: {"choices": [{"index": 0, "message": reply}]}),
    responses: ("input", lambda reply: {"object": "response", "output": [reply], "text": {}}),
    gemini: ("contents", lambda reply: {"candidates": [{"content": reply}]}),
    converse: ("messages", lambda reply: {"output": {"message": reply}, "stopReason": "end_turn"}),
    vercel: ("prompt", lambda reply: {"response": {"messages": [reply]}, "usage": {}}),
    vercel_ui: ("messages", lambda reply: reply),
    pydantic_ai: ("messages", lambda reply: {"response": reply}),
    langchain: ("messages", lambda reply: {"generations": [[{"text": "", "message": reply}]]}),
}


def span(**attributes):
    return {"trace_id": "t", "span_id": "s", "attributes": attributes}


def envelopes(key, asked, reply, response):
    request, whole = {"model": "m", key: asked}, [*asked, reply]
    call = {"input": request, "output": response}
    return {
        "list": {"messages": whole},
        "list under any key": {"title": "A title", "chat": {"log": whole}},
        "request and response": {"request": request, "response": response},
        "input and output": call,
        "bare input": {"input": asked, "output": [reply]},
        "own names": {"sent": request, "got": response},
        "repeated history": {"request": request, "response": {"messages": whole}},
        "braintrust": {"span_id": "s", "root_span_id": "s", **call},
        "bedrock": {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}},
        "langfuse": {"id": "t", "timestamp": "2026-03-02", "projectId": "p", **call},
        "langsmith": {"id": "t", "run_type": "llm", "inputs": request, "outputs": response},
        "openinference": span(
            **{
                "openinference.span.kind": "CHAIN",
                "input.value": json.dumps(request),
                "output.value": json.dumps({"messages": whole}),
            }
        ),
        "adk": span(
            **{
                "gcp.vertex.agent.llm_request": json.dumps(request),
                "gcp.vertex.agent.llm_response": json.dumps(response),
            }
        ),
    }


def in_strings(record, write=json.dumps):
    return {key: v if isinstance(v, str) else write(v) for key, v in record.items()}


def as_csv(record, write=json.dumps):
    csv.writer(text := io.StringIO()).writerows([record, in_strings(record, write).values()])
    return text.getvalue()


SAVED = {
    "objects": lambda record: [record],
    "strings": lambda record: [in_strings(record)],
    "cells": as_csv,
    "pandas cells": lambda record: as_csv(record, repr),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_wrapping_of_a_conversation_gives_the_same_case(read, provider):
    rng, (key, respond) = random.Random(provider.__name__), PROVIDERS[provider]
    for way, save in SAVED.items():
        *earlier, last = turns = turns_of(rng)
        messages = []
        for turn in turns:
            question, loop, answer = provider(turn)
            messages += [question, *(loop if turn.arguments else ()), answer]
        history = [
            text
            for turn in earlier
            for text in (turn.question, *[turn.preamble] * bool(turn.arguments), turn.answer)
        ]
        calls = [("find", last.arguments, last.result)] * bool(last.arguments)
        wrapped = envelopes(key, messages[:-1], messages[-1], respond(messages[-1]))
        for name, record in wrapped.items():
            found = read(save(record), turn="last")
            (case,) = found.cases
            assert (
                (name, way, case.kind, found.notes),
                (case.input, [message.text for message in case.history], case.logged.answer),
                [(call.name, call.arguments, call.result) for call in case.logged.tool_calls],
            ) == ((name, way, "transcript", []), (last.question, history, last.answer), calls)
