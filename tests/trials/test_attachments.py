"""An eval of PDFs and images, from the command to what each app, judge and person is shown."""

import base64
import json
import random
import re
import sys
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from evalclimb import Eval
from evalclimb.engine.models import batches
from evalclimb.presentation.review.server import ReviewApi
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.documents import number_on, pdf, png, write_invoices
from tests.evals import table
from tests.graders.doubles import built
from tests.report.browsing import opened
from tests.review.browsing import chromium, press, served, sign_in
from tests.scripted import appending, use_tool
from tests.scripted.media import files_in

__all__ = ["chromium", "sign_in"]
pytestmark = pytest.mark.usefixtures("prefect")

ASK = "What is the total?"
SPLITS = ("train", "heldout", "sealed")
CLAUDE = {"model": "claude-haiku-5-5", "system": "prompt.md"}
FUNCTION = """
import base64, json, pathlib, sys

def answer(request):
    [sent] = request["attachments"]
    assert pathlib.Path(sent["name"]).read_bytes() == base64.b64decode(sent["data"])
    assert pathlib.Path("shop.db").read_bytes() == b"\\xff\\x00"
    return f"{sent['name']} {sent['media_type']}"

def grade(trial):
    content = pathlib.Path(trial["folder"], trial["attachments"][0]).read_bytes()
    return content.startswith(b"%PDF") == ("pdf" in trial["answer"])

def look_up():
    return pathlib.Path("attachment-1.pdf").exists()

if __name__ == "__main__":
    print(json.dumps(answer(json.loads(sys.stdin.readline()))))
"""


@pytest.fixture
def invoices(write_eval, tmp_path):
    def write(count=4, columns=None, **sections):
        rows = [
            {"text": ASK, "attachments": name, "answer": n, "part": SPLITS[n % 3]} | (columns or {})
            for n, name in enumerate(write_invoices(tmp_path, count))
        ]
        return write_eval(rows, **{"repeats": 1} | sections)

    return write


def read_total(request):
    return str(number_on(files_in(request.body)[0]))


def judge(request):
    verdict = "yes" if f"<answer>{read_total(request)}<" in request.user else "no"
    return {"c1": {"evidence": "", "verdict": verdict, "reason": ""}}


@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
def test_an_app_and_its_judge_see_the_files_but_not_their_names(cli, server, invoices, api):
    model = {"model": "claude-haiku-5-5"}
    if name := {"chat": "gpt-5", "responses": "gpt-5-codex"}.get(api):
        model = {"model": name, "provider": "openai", "base_url": f"{server.url}/v1"}
    rubric = {"type": "rubric", "criteria": ["The total is right."]} | model
    server.script = lambda request: (judge if request.schema else read_total)(request)
    path = invoices(app=CLAUDE | model, graders=[{"type": "exact"}, rubric], budget_usd=5)

    assert cli("run", path, "--sealed", "--json").json["score"] == 1
    assert all(api in request.path for request in server.requests)
    server.rejected = [rule for rule in server.rejected if "only supported in v1/resp" not in rule]
    assert not any("invoices/" in request.text for request in server.requests)
    case = table(path, "cases").set_index("expected").id["0"]
    assert "invoices/0000.pdf (a PDF of 1 page" in cli("show", path, case).out


def test_a_photo_that_the_api_would_refuse_is_made_smaller(cli, server, invoices, tmp_path):
    path = invoices(2, budget_usd=0.25)
    noise = random.Random(0).randbytes(3 * 1300 * 1100)
    Image.frombytes("RGB", (1300, 1100), noise).save(tmp_path / "invoices/0001.png")
    (tmp_path / "invoices/0000.pdf").write_bytes(png(0, (8001, 20)))
    assert cli("run", path, "--json").code == 0
    sent = [Image.open(BytesIO(files_in(request.body)[0])) for request in server.requests]
    assert sorted((it.format, it.width) for it in sent) == [("JPEG", 1300), ("JPEG", 2000)]


def test_a_long_pdf_is_not_sent_if_it_could_pass_the_cap(cli, server, invoices, tmp_path):
    path = invoices(1, app=CLAUDE | {"model": "claude-opus-5-6", "max_tokens": 9}, budget_usd=0.3)
    (tmp_path / "invoices/0000.pdf").write_bytes(pdf(0, pages=90))
    assert (cli("run", path).code, server.requests) == (3, [])


def test_batches_take_as_many_files_as_fit(cli, server, invoices, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BYTES", 2500)
    server.script = read_total
    assert cli("run", invoices(6), "--batch", "--json").json["score"] == 1
    assert len(server.batches) > 1


@pytest.mark.parametrize(
    "app", [{"python": "app.py:answer"}, {"command": [sys.executable, "app.py"]}]
)
@pytest.mark.slow
def test_code_gets_attachments_and_binary_fixtures(cli, invoices, tmp_path, app):
    (tmp_path / "seed.bin").write_bytes(b"\xff\x00")
    fixtures = {"fixtures": json.dumps({"shop.db": {"file": "seed.bin"}})}
    graders = [{"type": "python", "python": "app.py:grade"}]
    path = invoices(2, fixtures, app=app, files={"app.py": FUNCTION}, graders=graders)
    assert cli("run", path, "--json").json["score"] == 1
    answers = {"attachment-1.pdf application/pdf", "attachment-1.png image/png"}
    assert set(table(path, "trials").answer) == answers


@pytest.mark.slow
def test_a_tool_finds_the_attachment_that_its_model_sees(cli, server, invoices):
    def script(request):
        is_first = len(request.body["messages"]) == 1
        return use_tool("look_up") if is_first else f"{read_total(request)} {request.user}"

    server.script = script
    path = invoices(
        1, app=CLAUDE | {"tools": [{"python": "app.py:look_up"}]}, files={"app.py": FUNCTION}
    )
    cli("run", path)
    assert list(table(path, "trials").answer) == ["0 true"]


def test_an_http_app_gets_them_again_with_the_history(cli, server, invoices):
    def app(request):
        [sent] = (request.body["history"] or [request.body])[0]["attachments"]
        return {"answer": number_on(base64.b64decode(sent["data"]))}

    server.script = app
    path = invoices(2, {"follow_ups": "Sure?"}, app={"url": f"{server.url}/app"})
    assert cli("run", path, "--json").json["score"] == 1
    assert sum("attachments" in request.body for request in server.requests) == 2
    assert "base64" not in "".join(table(path, "trials").transcript)


def test_cases_given_as_values_take_paths_and_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = [Path(write_invoices(tmp_path, 1)[0]), png(1)]
    cases = [{"input": ASK, "attachments": [it], "expected": n} for n, it in enumerate(given)]

    def app(request):
        return str(number_on(base64.b64decode(request["attachments"][0]["data"])))

    made = Eval.from_values("totals", app=app, cases=cases, graders=[{"type": "exact"}])
    assert (made.run(sealed=True).score, len(made.cases())) == (1, 2)


@pytest.mark.slow
def test_a_local_model_is_refused(cli, invoices, monkeypatch):
    pytest.importorskip("ctranslate2")
    monkeypatch.setattr("evalclimb.engine.models.local.model.open_local", lambda *_: None)
    refused = cli("run", invoices(2, app=CLAUDE | {"model": "local:tiny"}))
    assert (refused.code, "cannot see the images and PDFs" in refused.err) == (2, True)


def careless(request):
    """Reads only every fourth invoice, until it is told to read them all."""
    total = read_total(request)
    return total if "Read all." in request.system or int(total) % 4 == 0 else "?"


@pytest.mark.slow
def test_a_climb_shows_the_proposer_some_of_train_and_confirms_on_traffic(
    cli, server, invoices, tmp_path
):
    shown = []

    def script(request):
        if request.model != "claude-opus-5-6":
            return careless(request)
        shown.append([number_on(content) for content in files_in(request.body)])
        return appending("Read all.")

    server.script = script
    climb = {
        "proposer": {"model": "claude-opus-5-6"},
        "drafts": 1,
        "max_rounds": 1,
        "min_gain": 0.4,
    }
    traffic = [{"path": "inbox.csv", "input": "text", "attachments": True}]
    inbox = [f"{ASK},{name}" for name in write_invoices(tmp_path, 130)[90:]]
    files = {"inbox.csv": "\n".join(["text,attachments", *inbox])}
    path = invoices(96, climb=climb, confirm={"traffic": traffic}, files=files)

    assert cli("climb", path, "--json").json["recommend"]
    assert len(shown[0]) == 20 and all(n % 3 == 0 and n % 4 for n in shown[0])

    before, sheet = len(server.requests), tmp_path / "pairs.csv"
    assert cli("confirm", path, "--export", sheet, "--json").json["inputs"] == 34
    assert {int(read_total(it)) for it in server.requests[before:]} == set(range(96, 130))
    assert "Attached: invoices/01" in sheet.read_text()


@pytest.mark.slow
def test_a_workspace_holds_those_of_train_until_they_are_purged(cli, server, invoices, tmp_path):
    server.script = careless
    path, work = invoices(12), tmp_path / "work"
    cli("climb", path, "--workspace", work, "--force")
    files = {number_on(it.read_bytes()): it for it in work.glob("train/*/*-1.p*")}
    assert files.keys() == {0, 3, 6, 9}
    cli("purge", path, files[3].name.partition("-")[0])
    assert (files[3].exists(), files[6].exists()) == (False, True)


def red_of(picture):
    """Waits for a picture, and returns the red of its first pixel as the browser has it."""
    picture.scroll_into_view_if_needed()
    return picture.evaluate(
        """async (picture) => {
            await picture.decode();
            const canvas = new OffscreenCanvas(1, 1).getContext("2d");
            canvas.drawImage(picture, 0, 0);
            return canvas.getImageData(0, 0, 1, 1).data[0];
        }"""
    )


@pytest.mark.slow
def test_the_review_page_draws_every_page_and_serves_no_file_as_it_is(invoices, sign_in, tmp_path):
    path, script = invoices(2), b"<script>document.title = 'ran'</script>"
    (tmp_path / "invoices/0000.pdf").write_bytes(pdf(0, pages=3) + script)
    (tmp_path / "invoices/0001.png").write_bytes(png(200) + script)
    with served(ReviewApi(ReviewQueue(built(path)))) as link:
        page, seen = sign_in(link), {}
        for _ in range(2):
            figure = page.locator("#input .attachment")
            pictures = figure.locator("img")
            if pictures.count() > 1:
                figure.get_by_text("The other pages (2)").click()
            seen[figure.locator("figcaption").inner_text()] = [*map(red_of, pictures.all())]
            drawn = page.request.get(pictures.first.evaluate("picture => picture.src"))
            assert (drawn.headers["content-type"], script in drawn.body()) == ("image/jpeg", False)
            press(page, "ArrowRight")
    assert seen == {
        "invoices/0000.pdf": [255] * 3,
        "invoices/0001.png": [pytest.approx(200, abs=3)],
    }


@pytest.mark.slow
def test_the_report_shows_the_first_pictures_and_none_of_sealed(
    cli, server, invoices, chromium, tmp_path
):
    server.script = careless
    path, report = invoices(180), tmp_path / "report.html"
    cli("run", path, "--sealed")
    cli("report", path, "--output", report)
    written = re.findall(r'"data:image/jpeg;base64,([^"]+)', report.read_text())
    assert len(written) == 100 and "invoices/0005.png" not in report.read_text()

    with opened(chromium.new_page(), report) as page:
        for name, red in (("0043.png", 43), ("0006.pdf", 255)):
            page.locator("#search").fill(name)
            expect(page.locator("#found .subject")).to_have_text(f"invoices/{name}: {ASK}")
            assert red_of(page.locator("#found .attachment img")) == pytest.approx(red, abs=3)
