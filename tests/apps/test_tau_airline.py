import pytest

from benchmarks.tau_airline.prepare import prepare, read_archive, recordings_in
from benchmarks.tau_airline.replay import Replay, beside_published
from evalclimb import Eval

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect", "public_data")]


def test_replayed_conversations_get_their_published_rewards_and_the_eval_validates(
    server, tmp_path
):
    archive = read_archive()
    # These hold passes, a wrong database, an unsaid output, a transfer and one over 30 steps.
    recordings = [it for it in recordings_in(archive) if it["task_id"] in (1, 2, 44)]
    server.script = Replay(recordings)
    evaluation = Eval(prepare(tmp_path, archive, recordings))

    table = beside_published(evaluation, evaluation.run(sealed=True).run, recordings)

    assert sorted(table.recording) == list(range(12))
    assert list(table.ours) == list(table.published)
    assert 0 < table.published.sum() < 12
    assert table.same_results.all()
    assert evaluation.validate().trusted
