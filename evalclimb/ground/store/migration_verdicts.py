"""Gives the results of format 1, which held a verdict in words, the typed verdict of format 2."""

import re
from typing import Any

Json = dict[str, Any]

_OF_SEALED = {
    "unchanged": ("nothing_kept", None),
    "unconfirmed": ("unconfirmed", "confirm"),
    "gain": ("improved", "apply"),
    "held": ("saved", "apply"),
    "unproven": ("no_gain", "add_cases"),
    "worse": ("fell", None),
    "loss_not_ruled_out": ("loss_not_ruled_out", "add_cases"),
    "vetoed": ("fell", None),
    "too_many_unscored": ("too_many_unscored", "resume_or_end"),
    "gamed": ("gamed", "tighten_graders"),
    "gaming_unchecked": ("gaming_unchecked", "resume_or_end"),
    "second_judge_disagrees": ("second_judge_disagrees", "confirm"),
}
_OF_RUNS = {
    "improvement": ("improved", None),
    "no_change": ("no_change", None),
    "steady": ("no_change", None),
    "case_mix": ("no_change", None),
    "judge_drift": ("judge_drift", None),
    "inconclusive": ("unfinished", None),
}
_OF_OBJECTION = {
    "must_pass_failed": "must_pass_failed",
    "must_pass_unscored": "unscored",
    "fell": "fell",
    "rose": "over_limit",
    "no_verdict": "unscored",
    "no_price": "unknown_amount",
}


def add_verdicts(result: Json, command: str, goal: Json) -> None:
    """`goal` holds a climb's `objective` and `margin`."""
    if "finding" in result:
        _add_to_proof(result, goal)
    elif isinstance(result.get("sealed"), dict):
        _add_to_proof(result["sealed"], goal)
    elif command == "nightly" and "verdict" in result:
        fall = result.get(result.get("fell_from") or "") or {}
        said = result["findings"][result["verdict"]]
        result["decided_by"] = _of_runs(result["verdict"], said, fall, "fix_or_pin")
    elif command == "run" and "inconclusive" in result:
        result["decided_by"] = _of_run(result["inconclusive"])
        if found := result.get("comparison"):
            found["decided_by"] = _of_runs(found["verdict"], found["reason"], found, "fix_app")
    elif command == "side-by-side":
        for row in result.get("variants", ()):
            vetoes = [_of_runs("regression", said, {}, None) for said in row["objections"]]
            row["verdicts"] = vetoes or [_of_run(row["inconclusive"])]


def _of_run(inconclusive: bool) -> Json:
    if inconclusive:
        return {"finding": "too_many_unscored", "next_step": "resume"}
    return {"finding": "scored"}


def _of_runs(verdict: str, said: str, difference: Json, next_step: str | None) -> Json:
    """Only the sentence of a regression names the metric that decided it."""
    if verdict != "regression":
        return dict(zip(("finding", "next_step"), _OF_RUNS[verdict], strict=True))
    found = {"finding": "fell", "next_step": next_step}
    if guardrail := re.search(r"guardrail (.+?) (moved|gave)", said):
        return found | _veto("fell" if guardrail[2] == "moved" else "unscored", guardrail[1])
    if re.search("must.pass", said):
        finding = "unscored" if "could not be scored" in said else "must_pass_failed"
        cases = re.findall(r"\b[0-9a-f]{16}\b", said)
        return found | _veto(finding, "must_pass") | {"cases": cases}
    change = _estimate(difference.get("change"), difference.get("interval"), difference["cases"])
    return found | {"change": change, "cases": difference["worse"]}


def _add_to_proof(proof: Json, goal: Json) -> None:
    """`proof` is a sealed result or a confirmation's."""
    finding, next_step = _OF_SEALED.get(proof["finding"], (proof["finding"], "confirm"))
    cases, interval = proof["cases" if "cases" in proof else "inputs"], proof["interval"]
    verdict: Json = {"finding": finding, "next_step": next_step}
    if interval and cases:
        low = min(interval[0], proof.get("worst_low") or interval[0])
        verdict["change"] = _estimate(proof["gain"], [low, interval[1]], cases)
    if goal.get("objective", "quality") != "quality":
        verdict["limit"] = goal["margin"]
        if finding in ("saved", "no_gain"):
            finding = "saved" if finding == "saved" else "no_saving"
            verdict |= {"finding": finding, "metric": goal["objective"], "change": proof["saving"]}
    if objection := proof.get("objection"):
        kind, amount = objection["kind"], objection["amount"]
        veto = _veto(_OF_OBJECTION[kind], objection["guardrail"] or "must_pass")
        veto |= {"cases": objection["cases"], "limit": amount if kind == "rose" else None}
        if kind == "fell":  # its interval was not stored
            veto["change"] = _estimate(amount, [-1, 1], cases or 0)
        proof["objection"], verdict = veto, veto | {"next_step": next_step}
    proof["decided_by"] = verdict
    if proof.get("second_judge"):
        _add_to_proof(proof["second_judge"], goal)


def _veto(finding: str, metric: str) -> Json:
    return {"finding": finding, "metric": metric, "is_guardrail": True}


def _estimate(mean: float | None, interval: Any, n: int) -> Json | None:
    return None if mean is None else {"mean": mean, "low": interval[0], "high": interval[1], "n": n}
