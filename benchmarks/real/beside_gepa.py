"""Runs one search on a real task, and scores its winner on cases that it never saw.

python -m benchmarks.real.beside_gepa TASK SEARCH [--calls N] [--revisions N]

SEARCH is `evalclimb`, `gepa`, `none` for the starting files, `pasted` for those with every labelled
case pasted in, or `cost` for a cost climb. It needs a running `model_server`. A search asks its
proposer through the files of `relay`.
A result is kept in --out, and `table` in the place of TASK prints them all.
"""

import argparse
import asyncio
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import gepa
from gepa import optimize_anything as anything
from gepa.strategies.proposal_sampling import PxNSampling

from benchmarks.real import model_server
from benchmarks.real.relay import relay
from benchmarks.real.tasks import TASKS, TUNING_TASKS, Task
from evalclimb import Eval
from evalclimb.api.examples import DEFAULT_MODEL, SMALL_MODEL
from evalclimb.api.runtime import open_context
from evalclimb.engine.apps.choose import open_app
from evalclimb.engine.graders.grader import combined_score
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.model import Prompt
from evalclimb.engine.models.names import ServedModels
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.attempt import attempt
from evalclimb.ground.base.case import Case, case_id
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.figures import percent, points, points_range
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.stats.interval import paired
from evalclimb.ground.store.runs import is_finished, load_variants
from evalclimb.stages.climb.result import finished_climb
from tests.scripted import Say, ScriptedServer
from tests.scripted.script import text_of

# The name only says that the proposer is strong. Whoever answers the files is the model.
PROPOSER = "claude-opus-5-6"
BILLIONS = {DEFAULT_MODEL: 3.08, SMALL_MODEL: 0.362}
"""Each model's parameters, which are also its dollars for a million tokens."""
Pair = tuple[str, str]
"""An input and its expected answer."""


class Graded(NamedTuple):
    score: float
    record: dict[str, str]
    """What GEPA's proposer is shown of the trial."""


class Bench:
    """One task's app and grader. They are evalclimb's own for every search."""

    def __init__(self, task: Task, folder: Path, url: str, **settings: int) -> None:
        self.task, self.folder, self.calls, self.requests = task, folder, 0, 0
        self.file, *self.context = task.files
        proposer = {"model": PROPOSER, "base_url": url}
        climb = {
            "proposer": proposer,
            "context": self.context,
            "min_gain": task.min_gain,
            **settings,
        }
        sections = {"budget_calls": task.budget, "faults": {"silence_s": 3600}}
        if folder.name.startswith("cost"):
            climb |= {"objective": "cost", "ladder": [SMALL_MODEL]}
            sections["prices"] = {
                model: {"input": size, "output": size} for model, size in BILLIONS.items()
            }
        self.path = task.write(folder / "eval", climb=climb, **sections)

    def grade(self, text: str, pairs: Sequence[Pair], model: str | None = None) -> list[Graded]:
        """Runs the app with this text in its file, and on another model if one is named."""
        self.calls += len(pairs)
        return asyncio.run(self._grade(text, pairs, model))

    async def _grade(self, text: str, pairs: Sequence[Pair], model: str | None) -> list[Graded]:
        context = open_context(self.path)
        context = context.with_spec(context.spec.model_copy(update={"budget_calls": None}))
        variant = Variant(files={self.file: text}, model=model or context.baseline().model)
        context = context.for_run("benchmark")
        async with open_models(context) as models, open_app(context, models) as app:
            panel, slots = Panel(context, models), asyncio.Semaphore(context.spec.concurrency)

            async def one(question: str, expected: str) -> Graded:
                case = Case(id=case_id(question), input=question, expected=expected)
                key = {"variant": variant.id, "case_id": case.id, "repeat": 0}
                key |= {"run": "", "step": ""}
                async with slots:
                    trial, _ = await attempt(app, case, variant, key, ServedModels({}), Meter())
                if trial.fault == "infrastructure":
                    raise RuntimeError(f"The model could not be asked: {trial.error}")
                verdicts = await panel.grade(case, trial.output) if trial.is_answered else []
                score = (combined_score(verdicts) or 0) if verdicts else 0
                found = trial.error or " ".join(verdict.reason or "" for verdict in verdicts)
                feedback = f"Score {score:.2f}. The expected answer is: {expected}\n{found}"
                shown = {"Inputs": question, "Generated Outputs": trial.answer}
                if steps := trial.transcript[:-1]:  # our own proposer is shown these too
                    shown["Model replies"] = "\n".join(step.text for step in steps)
                return Graded(score, shown | {"Feedback": feedback.strip()})

            return await asyncio.gather(*(one(*pair) for pair in pairs))

    def ask(self, request: str, schema: object = None) -> str:
        self.requests += 1
        return relay(self.folder.parents[1] / "relay", request, schema)


class Found(NamedTuple):
    text: str
    """The winner's file."""
    calls: int
    details: dict[str, Any]


def none(bench: Bench) -> Found:
    return Found(bench.task.files[bench.file], 0, {})


def pasted(bench: Bench) -> Found:
    examples = (f"Input: {text}\nAnswer: {answer}" for text, answer in bench.task.cases.items())
    return Found("\n\n".join([bench.task.files[bench.file], "Examples:", *examples]), 0, {})


def evalclimb(bench: Bench) -> Found:
    """A search that is started again goes on with its climb, or takes the finished one's winner."""
    context = open_context(bench.path)
    if not any(is_finished(context.store, run.id) for run in context.history.runs("climb")):
        Eval(bench.path).climb(resume=True)
    result = finished_climb(context.history, None)
    winner = load_variants(context.store, result.run)[result.winner]
    details = {
        "reported": [result.sealed.gain, result.sealed.interval],
        "recommend": result.recommend,
        "model": winner.model,
        "saving": result.sealed.saving and result.sealed.saving.model_dump(),
        "rounds": [played.decision for played in result.rounds],
    }
    return Found(winner.files[bench.file], result.calls, details)


class _Adapter(NamedTuple):
    bench: Bench
    propose_new_texts: None = None  # GEPA reads this to decide that it should reflect by itself

    def evaluate(
        self, batch: Sequence[Pair], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        scores, records = map(list, zip(*self.bench.grade(candidate["text"], batch), strict=True))
        return gepa.EvaluationBatch(records, scores, records if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, Any]:
        return {"text": eval_batch.trajectories}


def gepa_search(bench: Bench) -> Found:
    """Half of the cases train, and half validate. Code goes to GEPA's own entry point for code."""
    pairs, start = list(bench.task.cases.items()), bench.task.files[bench.file]
    train, validation = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    # GEPA's newest means of saving calls. Its results on the other tasks are from its defaults.
    newest = {"cache_evaluation": True, "sampling_strategy": PxNSampling(p=2, n=2)}
    extras = newest if bench.folder.parent.name == "tables" else {}
    result: Any
    if bench.context:

        def grade_all(asked: Sequence[tuple[dict[str, str], Pair]]) -> list[Graded]:
            texts = [candidate["text"] for candidate, _ in asked]
            by_text = {
                text: iter(bench.grade(text, [pair for c, pair in asked if c["text"] == text]))
                for text in set(texts)
            }
            return [next(by_text[text]) for text in texts]

        read_only = (f"{name}, which is fixed:\n{bench.task.files[name]}" for name in bench.context)
        result = anything.optimize_anything(
            {"text": start},
            batch_evaluator=grade_all,
            dataset=train,
            valset=validation,
            objective=f"Edit {bench.file} so that `answer` gives the expected answer most often.",
            background="\n\n".join(read_only),
            config=anything.GEPAConfig(
                engine=anything.EngineConfig(max_metric_calls=bench.task.budget, **extras),
                reflection=anything.ReflectionConfig(reflection_lm=bench.ask),
            ),
        )
    else:
        result = gepa.optimize(
            {"text": start},
            train,
            validation,
            adapter=_Adapter(bench),
            reflection_lm=bench.ask,
            max_metric_calls=bench.task.budget,
        )
    details = {"validation": result.val_aggregate_scores, "reflections": bench.requests}
    return Found(result.best_candidate["text"], bench.calls + bench.requests, details)


SEARCHES: dict[str, Callable[[Bench], Found]] = {
    "none": none,
    "pasted": pasted,
    "evalclimb": evalclimb,
    "gepa": gepa_search,
    "cost": evalclimb,
}


@contextmanager
def serving(task: Task, folder: Path, **settings: int) -> Iterator[Bench]:
    """Serves the relay as a Messages API, and the local model to an app that is code."""
    with ScriptedServer() as server:
        bench = Bench(task, folder, server.url, **settings)

        async def answer(request: Any) -> object:
            if request.model == PROPOSER:
                turns = (text_of(turn["content"]) for turn in request.body["messages"])
                asked = "\n\n".join([request.system, *turns])
                return await asyncio.to_thread(bench.ask, asked, request.schema)
            turn, limit = Message(role="user", text=request.user), request.body["max_tokens"]
            prompt = Prompt(system=request.system, messages=(turn,), max_tokens=limit)
            reply = await model_server.ServedModel().complete(prompt)
            return Say(reply.text or " ", reply.stop_reason)

        server.script, server.thinking_tokens = answer, None
        os.environ.update(ANTHROPIC_API_KEY="unused", ANTHROPIC_BASE_URL=server.url)
        yield bench


def measure(name: str, search: str, calls: int | None, out: Path, **settings: int) -> None:
    """`settings` replace the defaults under `climb`."""
    task = (TASKS | TUNING_TASKS)[name]()
    parts = [search, calls, *(f"{value}-{key}" for key, value in settings.items())]
    folder = out / name / "-".join(str(part) for part in parts if part)
    with serving(task._replace(budget=calls or task.budget), folder, **settings) as bench:
        found = SEARCHES[search](bench)
        unseen = bench.grade(found.text, list(task.unseen.items()), found.details.get("model"))
    scores = [graded.score for graded in unseen]
    result = found._asdict() | {"scores": scores}
    (folder / "result.json").write_text(json.dumps(result, indent=2), encoding="utf-8")
    print(f"{name}, {search}: {percent(fmean(scores))} on unseen cases; {found.calls:,} calls.")


def table(out: Path) -> Iterator[str]:
    yield "| Task | Search | Calls | Score | Gain (95% interval) | Less GEPA |"
    yield "|---|---|---|---|---|---|"
    for task in TASKS | TUNING_TASKS:
        paths = sorted((out / task).glob("*/result.json"))
        results = {path.parent.name: json.loads(path.read_bytes()) for path in paths}
        for name, found in results.items():
            leads = (_lead(found, results.get(other)) for other in ("none", "gepa"))
            cells = [task, name, found["calls"], percent(fmean(found["scores"])), *leads]
            yield f"| {' | '.join(map(str, cells))} |"


def _lead(found: dict[str, Any], other: dict[str, Any] | None) -> str:
    if other is None or other is found:
        return ""
    lead = paired(a - b for a, b in zip(found["scores"], other["scores"], strict=True))
    return f"{points(lead.mean)} ({points_range(lead.interval)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*TASKS, *TUNING_TASKS, "table"])
    parser.add_argument("search", choices=SEARCHES, nargs="?", default="evalclimb")
    parser.add_argument("--calls", type=int, help="the budget, in place of the task's own")
    parser.add_argument("--revisions", type=int, help="in place of the default, for an ablation")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    given = parser.parse_args()
    if given.task == "table":
        print("\n".join(table(given.out)))
    else:
        model_server.connect()
        settings = {} if given.revisions is None else {"revisions": given.revisions}
        measure(given.task, given.search, given.calls, given.out, **settings)


if __name__ == "__main__":
    main()
