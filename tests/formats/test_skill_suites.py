"""skill-creator's evals.json, and the cases of `claude plugin eval`."""

import base64
import json

import pytest

from evalclimb.engine.graders.panel import ProgrammaticGrader
from evalclimb.engine.graders.specs import case_graders
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output, ToolCall

SEES = ["transcript", "diff", "answer"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder


@pytest.fixture
def preview(cli, tmp_path):
    return lambda files, *flags: (
        cli("preview", write(tmp_path, files) / "evals", "--json", *flags).json
    )


def suite(*evals):
    return {"evals/evals.json": {"skill_name": "notes", "description": "Checks.", "evals": evals}}


def test_each_eval_is_a_case_with_its_files_and_statements(preview):
    first = {
        "id": 1,
        "prompt": "Sum it.",
        "expected_output": "A total.",
        "files": ["evals/in/a.csv"],
    }
    second = {
        "prompt": "Tidy.",
        "files": ["in"],
        "assertions": [{"id": "a", "text": "It is tidy."}],
    }
    long = {"prompt": "List.", "expectations": [f"Item {n} is named." for n in range(25)]}

    found = preview(suite(first, second, long) | {"evals/in/a.csv": "input,expected\nno,case\n"})

    assert (found["format"], found["skipped"], found["notes"]) == ("skill_creator", [], [])
    assert [(it["input"], it["expected"]) for it in found["cases"]] == [
        ("Sum it.", "A total."),
        ("Tidy.", None),
        ("List.", None),
    ]
    names = [[file["name"] for file in case["workdir"]] for case in found["cases"]]
    assert names == [["evals/in/a.csv"], ["in/a.csv"], [".gitkeep"]]
    [rubric] = found["cases"][1]["graders"]
    assert (rubric["criteria"], rubric["sees"]) == ([{"text": "It is tidy."}], SEES)
    assert [len(it["criteria"]) for it in found["cases"][2]["graders"]] == [20, 5]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gone.txt", "not found"),
        ("../x", "outside"),
        ("/etc/hosts", "outside"),
        ("evals", "answers"),
    ],
)
def test_an_eval_whose_files_cannot_be_given_is_skipped(preview, name, reason):
    found = preview(suite({"prompt": "One."}, {"prompt": "Two.", "files": [name]}))
    assert [case["input"] for case in found["cases"]] == ["One."]
    assert reason in found["skipped"][0]["reason"]


@pytest.mark.parametrize(
    "unknown",
    [
        {"assertions": [{"text": "It builds.", "command": "make"}]},
        {"expectations": ["Rate the clarity from 1 to 5"]},
        {"must_have": ["total"]},
    ],
)
@pytest.mark.slow
def test_a_case_with_an_assertion_that_cannot_run_never_passes(
    cli, prefect, server, write_eval, unknown
):
    evals = suite({"prompt": "Say ok."}, {"prompt": "Build the thing.", **unknown})
    files = {name: json.dumps(data) for name, data in evals.items()}
    graders = [{"type": "exact", "value": "ok"}]
    path = write_eval(files=files, cases=[{"path": "evals/evals.json"}], graders=graders)

    done = cli("run", path, "--json", "--sealed", "--repeats", 1)

    assert (done.json["scored"], [it.user for it in server.requests]) == (1, ["Say ok."])
    assert "Left out 1 case with assertions that no grader checks" in done.err
    assert "eval 2 will not run" in cli("preview", path, "--json").json["notes"][0]


def test_trigger_queries_are_graded_by_the_skill_that_is_loaded(preview):
    queries = [{"query": "Sum.", "should_trigger": True}, {"query": "Hi.", "should_trigger": False}]

    cases = preview({"evals/triggers.json": queries})["cases"]
    by_column = preview({}, "--input", "query", "--expected", "should_trigger")["cases"]

    assert [case["graders"] for case in cases] == [
        [{"type": "skill_used", "required": True}],
        [{"type": "skill_used", "negate": True}],
    ]
    assert [(it["expected"], it["graders"]) for it in by_column] == [("true", []), ("false", [])]


def test_trigger_queries_alone_pass_validation(cli, prefect, write_eval):
    queries = [{"query": it, "should_trigger": it == "Sum."} for it in ("Sum.", "Hi.", "A poem?")]
    files = {"triggers.json": json.dumps(queries), "sums/SKILL.md": "Add up.", "app.py": ""}
    app = {"python": "app.py:answer", "files": ["sums/"]}
    path = write_eval(files=files, app=app, cases=[{"path": "triggers.json"}], graders=[])

    assert cli("validate", path, "--json").json["trusted"]


SKILL_FIRED = """---\ntype: tool_used\ntool: Skill\ninput_match: '"skill"\\s*:\\s*"notes"'\n---\n"""
SESSION = [
    {"type": role, "uuid": role, "sessionId": "s", "message": {"role": role, "content": text}}
    for role, text in [("user", "Hello."), ("assistant", "Hi.")]
]
PLUGIN = {
    "evals/first/prompt.md": "---\r\nmax_turns: 10\r\ntags: [smoke]\r\n---\r\n\r\nWrite notes.\r\n",
    "evals/first/graders/fired.md": SKILL_FIRED,
    "evals/first/graders/good.md": "---\ntype: llm\n---\n\nPASS if it is short.\n",
    "evals/first/case.yaml": 'schema_version: "1.1"\nname: first\n'
    "context: {add_dirs: [resources], history_file: earlier.jsonl}\n",
    "evals/first/resources/prompt.md": "A fixture.",
    "evals/first/earlier.jsonl": "\n".join(map(json.dumps, SESSION)),
    "evals/group/second/case.yaml": 'schema_version: "1.1"\nname: second\n'
    "execution: {prompt: Say 007.}\ngraders: [{name: says, type: regex, pattern: 007}]\n",
    "evals/third/prompt.md": "Set up by a script.",
    "evals/third/case.yaml": "schema_version: 1.1\nname: t\ncontext: {scaffold_script: a.sh}\n",
    "evals/fourth/prompt.md": "Match the reference.",
    "evals/fourth/graders/as-good.md": "---\ntype: baseline\nbaseline_file: a.jsonl\n---\nSo.",
    "evals/results/today/aggregate-result.json": {"input": "no case"},
}


def test_the_layout_of_plugin_eval_is_read(preview):
    found = preview(PLUGIN)

    first, fourth, second = found["cases"]
    assert (found["format"], first["input"], first["tags"]) == (
        "plugin_eval",
        "Write notes.",
        ["smoke"],
    )
    assert [it["text"] for it in first["history"]] == ["Hello.", "Hi."]
    assert [it["name"] for it in first["workdir"]] == ["resources/prompt.md"]
    assert [(it["name"], it["type"], it["required"]) for it in first["graders"]] == [
        ("fired", "tool_calls", False),
        ("good", "rubric", True),
    ]
    assert (second["input"], second["graders"][0]["pattern"]) == ("Say 007.", "007")
    assert fourth["unchecked"] == ["the grader as-good"]
    [skipped] = found["skipped"]
    assert skipped["place"].endswith("third")
    assert "scaffold_script" in skipped["reason"]
    assert any("`max_turns` is not kept" in note for note in found["notes"])


CALLS = [("Bash", {"command": "ls"}), ("Read", {}), ("Bash", {"command": "npm test"})]
OUTPUT = Output(
    answer="One fish.\nTwo Fish.",
    transcript=[
        Message(role="assistant", tool_calls=[ToolCall(name=n, arguments=a)]) for n, a in CALLS
    ],
    end_state={"out/notes.md": base64.b64encode(b"# Notes").decode(), "old.md": None},
)
IN_NOTES = "target: {source: file, path: out/notes.md}"


@pytest.mark.parametrize(
    ("grader", "passes"),
    [
        ("type: regex, pattern: ^two", False),
        ("type: regex, pattern: ^two, flags: im", True),
        ("type: regex, pattern: fish, match: not_contains", False),
        ("type: regex, pattern: cat, match: not_contains", True),
        ("type: regex, pattern: fish, match: 'count:2'", False),
        ("type: regex, pattern: fish, flags: i, match: 'count:2'", True),
        ("type: regex, pattern: fish, flags: i, match: 'count:1'", False),
        (f"type: regex, pattern: Notes, {IN_NOTES}", True),
        (f"type: regex, pattern: fish, {IN_NOTES}", False),
        ("type: regex, pattern: x, match: not_contains, target: {source: file, path: no}", False),
        ("type: tool_used, tool: Bash, min: 2", True),
        ("type: tool_used, tool: Bash, min: 3", False),
        ("type: tool_used, tool: Bash, max: 1", False),
        ("""type: tool_used, tool: Bash, max: 1, input_match: '"command":"npm'""", True),
        ("type: tool_used, tool: Read, min: 0, max: 0", False),
        ("type: tool_used, tool: Skill, min: 0, max: 0", True),
        ("type: tool_order, before: Bash, after: Read", True),
        ("type: tool_order, before: Read, after: Bash", False),
        ("type: tool_order, before: Read, after: {tool: Bash, input_match: test}", True),
        ("type: file_exists, path: '**/*.md'", True),
        ("type: file_exists, path: '*.md'", False),
        ("type: file_exists, path: out/notes.md, exists: false", False),
    ],
)
def test_a_plugin_grader_passes_when_its_docs_say_so(preview, grader, passes):
    files = {"evals/a/prompt.md": "Go.", "evals/a/graders/g.md": f"---\n{{{grader}}}\n---\n"}
    case = Case(id="a", input="Go.", graders=preview(files)["cases"][0]["graders"])

    [spec] = case_graders(case).values()

    assert ProgrammaticGrader(spec, "").check(case, OUTPUT).passed is passes
