import shlex

import pytest

from tests.confirm.desk import PATCH, read_sheet, sort, ticket, truth, write_sheet
from tests.manual.pages import ROOT, blocks, commands
from tests.scripted import appending

TUTORIAL = ROOT / "docs/tutorial.md"
OPENS_THE_PAGE = "evalclimb confirm eval.yaml"


@pytest.mark.slow
def test_the_tutorial_ends_with_an_applied_patch(prefect, cli, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eval.yaml").write_text(blocks(TUTORIAL, "yaml")[0])
    (tmp_path / "prompt.md").write_text("You work at a help desk.\n")
    labelled = [{"text": text, "queue": truth(text)} for text in map(ticket, range(44))]
    write_sheet(tmp_path / "tickets.csv", labelled)
    write_sheet(tmp_path / "inbox.csv", [{"text": ticket(n)} for n in range(100, 500)])
    server.script = lambda request: sort(request) if "haiku" in request.model else appending(PATCH)

    for line in commands(TUTORIAL):
        if "--import" in line:
            rows = read_sheet(sheet := tmp_path / "pairs.csv")
            write_sheet(sheet, [row | {"right_label": truth(row["input"])} for row in rows])
        if line != OPENS_THE_PAGE:
            done = cli(*shlex.split(line)[1:])
            assert done.code == 0, f"{line}\n{done.out}{done.err}"

    assert PATCH in (tmp_path / "prompt.md").read_text()
