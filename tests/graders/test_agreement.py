import numpy as np
import pytest

from evalclimb.ground.stats.agreement import kappa, wilson
from tests.graders.doubles import validated


def cells(found):
    return found.true_positives, found.false_negatives, found.false_positives, found.true_negatives


def test_nq301s_labels_and_recorded_verdicts_give_the_published_figures(public_data, write_eval):
    folder = public_data / "datasets/nq301"
    labels = {
        "path": str(folder / "NQ301_human.tsv"),
        "input": "Question",
        "answer": "Model answer",
        "label": "Acceptable?",
        "reviewers": ["annotator1", "annotator2"],
        "recorded": {
            "path": str(folder / "NQ301_gpt-4.tsv"),
            "join": ["id", "Model answer"],
            "verdict": "Acceptable?",
        },
    }

    result = validated(write_eval(validation={"labels": [labels]}))

    judge, annotators = (comparison.agreement for comparison in result.against_people)
    assert (cells(judge), judge.no_verdict) == ((679, 137, 89, 582), 2)
    assert annotators.kappa.n == 1483
    assert (round(annotators.accuracy.mean, 4), round(annotators.kappa.mean, 4)) == (0.8685, 0.7347)
    assert any("No recorded verdict matches 1 row" in note for note in result.notes)


def test_llmbars_pairs_give_the_published_figures(public_data, write_eval):
    labels = {
        "path": str(public_data / "datasets/llmbar/*.json"),
        "answer": "output_1",
        "rival": "output_2",
        "recorded": {
            "verdict": "results.0.swap = False.winner",
            "swapped": "results.0.swap = True.winner",
        },
    }

    result = validated(write_eval(validation={"labels": [labels]}))

    right = [c.agreement.true_positives + c.agreement.true_negatives for c in result.against_people]
    (bias,) = result.position_bias.values()
    assert (right, bias.pairs, bias.flips) == ([347, 361], 419, 30)


def test_perfect_agreement_on_few_labels_is_not_certain():
    assert kappa(3, 0, 0, 3).mean == 1 and kappa(3, 0, 0, 3).low < 0.4
    assert kappa(6, 0, 0, 0) is None
    assert wilson(8, 10).interval == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_the_interval_on_kappa_covers_the_truth():
    tables = np.random.default_rng(0).multinomial(40, [0.4, 0.1, 0.1, 0.4], 200)

    covered = [found.low <= 0.6 <= found.high for found in (kappa(*map(int, t)) for t in tables)]

    assert 0.91 <= np.mean(covered) <= 0.99
