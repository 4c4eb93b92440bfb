"""The mechanics on a real model. Its scores mean little, so none is asserted."""

from pathlib import Path

import pandas as pd
import pytest

from evalclimb.api.examples import SMALL_MODEL
from evalclimb.ground.base.errors import ServiceError


@pytest.mark.slow
def test_a_small_model_is_both_app_and_proposer_of_a_climb(prefect, cli, tmp_path):
    from evalclimb.engine.models.local.checkpoint import download

    try:
        download(SMALL_MODEL.removeprefix("local:"))
    except ServiceError as refused:
        pytest.skip(str(refused))
    assert cli("init", tmp_path, "--model", SMALL_MODEL).code == 0
    eval_file = Path(tmp_path, "eval.yaml")
    settings = eval_file.read_text().replace("repeats: 3", "concurrency: 64\nrepeats: 1")
    eval_file.write_text(f"{settings}  drafts: 1\n")

    result = cli("climb", eval_file, "--sample", 48, "--max-rounds", 2, "--force", "--json").json

    # What the model writes differs between processors, and a round's patch may be refused.
    played, *_ = (it for it in result["rounds"] if it["decision"] in ("kept", "reverted"))
    assert played["patch"]["edits"][0]["new"].startswith("Messages about ")
    assert played["train"]["scored"] == played["train"]["attempted"] > 0
    trials = pd.read_parquet(tmp_path / ".evalclimb" / "trials")
    assert set(trials.outcome) == {"answered"}
    assert set(trials.answer) <= set(pd.read_csv(tmp_path / "tickets.csv").queue)
    assert result["cost_usd"] == 0
