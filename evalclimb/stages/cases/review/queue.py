"""The questions of one eval, and the taking of answers. The page and the CSV both use it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.admit import TRUSTED_BY, with_agreed_answer
from evalclimb.engine.dataset.case_sets import FLAGS, latest_cases, successors
from evalclimb.engine.dataset.criteria import named_criteria
from evalclimb.engine.dataset.human_labels import reviews_by_name
from evalclimb.engine.dataset.reviews import (
    OVERALL,
    REVIEWS,
    Question,
    Review,
    by_question,
    check_name,
    in_force,
    known_label,
    load_reviews,
    majority,
    names_a_model,
    person,
    to_undo,
)
from evalclimb.engine.dataset.shown_outputs import (
    SHOWN_OUTPUTS,
    ShownOutput,
    load_outputs,
)
from evalclimb.engine.graders.app_outputs import samples
from evalclimb.engine.graders.specs import applies, judges
from evalclimb.engine.graders.text import normalise
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import ANSWERED_OUTCOMES, TrialKey
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.graders import gradable_without_answer
from evalclimb.stages.cases.review.notes import NoteProgress, note_progress, varied_order
from evalclimb.stages.cases.review.repeats import every_conversation

PARTITION = "reviews"
PER_SOURCE = 30
"""How many outputs are taken from each run, and from the logs each time as many are labelled."""


def offer_outputs(
    context: RunContext, cases: Mapping[str, Case], conversations: Sequence[ShownOutput]
) -> dict[str, ShownOutput]:
    """Adds samples of the logs and of the latest run to those on offer, and gives all by id.

    `conversations` are the logged ones. A judge that reads transcripts gets them whole.
    """
    store, graders = context.store, context.spec.graders
    offered, criteria = load_outputs(store), named_criteria(graders)
    known = samples(context.history) | {c.id: c.logged for c in cases.values() if c.logged}
    whole = conversations if criteria and all(it.sees_transcript for it in criteria) else []
    # With no grader to check, logged conversations are read for notes alone.
    apart = {shown.case_id for shown in (whole if graders else conversations)}
    replies = (ShownOutput.of(key, known[key]) for key in known.keys() & cases.keys() - apart)
    noted = {shown.case_id for shown in conversations if shown.id in offered}
    chosen = sorted(
        (*whole, *replies), key=lambda it: (it.case_id not in noted, it.id not in offered, it.id)
    )
    answered = {it.output for it in in_force(load_reviews(context.history))}
    size = PER_SOURCE * (1 + sum(it.id in answered for it in chosen) // PER_SOURCE)
    fresh = {shown.id: shown for shown in (*_latest(context, cases), *chosen[:size])}
    new = {key: shown for key, shown in fresh.items() if key not in offered}
    store.append(SHOWN_OUTPUTS, list(new.values()))
    return {key: shown for key, shown in (offered | new).items() if shown.case_id in cases}


def _latest(context: RunContext, cases: Mapping[str, Case]) -> Iterable[ShownOutput]:
    """Returns the latest run's outputs. Passes and failures take turns, to measure both rates."""
    for run in (LoadedRun(context, found.id) for found in reversed(context.history.runs())):
        by_verdict: dict[bool | None, list[TrialKey]] = {}
        scores = run.scores
        for key in sorted(scores, key=fingerprint):
            if key.case_id in cases and key.repeat == 0:
                by_verdict.setdefault(scores[key].passed, []).append(key)
        in_turns = [key for turn in zip_longest(*by_verdict.values()) for key in turn if key]
        if in_turns:
            trials = run.trials(in_turns[:PER_SOURCE]).values()
            answered = [trial for trial in trials if trial.outcome in ANSWERED_OUTCOMES]
            return [ShownOutput.of(it.case_id, it.output, by_verdict=True) for it in answered]
    return []


class ReviewQueue:
    """The questions that reviewers are asked.

    When `settling`, only disputed questions are asked, and their answers are in view.
    """

    def __init__(self, context: RunContext, settling: bool = False) -> None:
        self.context, self.settling, self.store = context, settling, context.store
        self.cases = {case.id: case for case in latest_cases(context.history)}
        self.criteria = named_criteria(context.spec.graders)
        unsealed = {case.id: case for case in self.cases.values() if case.split != "sealed"}
        logged = every_conversation(context, [c for c in unsealed.values() if c.expected is None])
        self._offered = offer_outputs(context, unsealed, logged)
        self.outputs = {shown.id: shown for shown in logged} | self._offered
        self.conversations = {
            Question(shown.case_id, shown.id, OVERALL): shown
            for shown in varied_order(logged, self.cases, context.spec.seed)
            if not self.needs_answer(Question(shown.case_id))
        }
        self.for_notes = {} if judges(context.spec.graders) else self.conversations
        """Until there is a judge, reviewers read whole conversations and say what went wrong."""
        # By id, so that neither verdicts nor variants show in the order.
        self._of_outputs = [
            Question(shown.case_id, key, criterion)
            for key, shown in sorted(self._offered.items())
            for criterion in self._criteria(shown)
        ]
        asked = (*map(Question, self.cases), *self.conversations, *self._of_outputs)
        self.questions = {question.id: question for question in asked}
        self.reviews = self._load()

    def _criteria(self, shown: ShownOutput) -> list[str]:
        names = [
            each.name
            for each in self.criteria
            if applies(each.rubric, self.cases[shown.case_id])
            and (each.sees_transcript or not shown.whole)
        ]
        return list(dict.fromkeys([OVERALL, *names]))

    def subject(self, question: Question) -> tuple[Case, Output | None, tuple[Message, ...]]:
        """Returns what there is to read: the case, the output, and how the conversation went on."""
        case = self.cases[question.case_id]
        if not question.output:
            return case, case.logged, case.later_turns
        shown = self.outputs[question.output]
        later_turns = case.later_turns if shown.output == case.logged else ()
        answers = by_question(it for it in self.reviews if it.question == Question(case.id))
        # One reviewer's answer stays unseen, since the next must give theirs blind.
        case = with_agreed_answer(case, answers.get(Question(case.id), []), TRUSTED_BY)
        return shown.answers(case), shown.output, later_turns

    def wording(self, question: Question) -> str:
        """Returns the statement that a reviewer is asked about, as it stands today."""
        texts = (each.criterion.text for each in self.criteria if each.name == question.criterion)
        return next(texts, question.criterion)

    def _load(self) -> list[Review]:
        """Leaves out acceptances that lack a needed answer, so that those cases are asked again."""
        return [
            review
            for review in reviews_by_name(self.context.history, self.context.spec.graders)
            if review.answer or not review.verdict or not self.needs_answer(review.question)
        ]

    def needs_answer(self, question: Question) -> bool:
        """Says whether this is about a case that is of no use until someone gives its answer."""
        case, spec = self.cases.get(question.case_id), self.context.spec
        if question.output or not case or case.expected is not None or case.expects_refusal:
            return False
        return bool(spec.app.labels) or not gradable_without_answer(spec.graders, case.tags)

    def in_order(self) -> list[Question]:
        """Returns every question, flagged cases first. The order tells nothing of any answer."""
        self.reviews = self._load()  # an import may have added some
        today = successors(self.context.history)
        flagged = {today.get(flag.case_id, flag.case_id) for flag in self.store.read(FLAGS)}
        order = sorted(self.cases, key=lambda c: (c not in flagged, fingerprint(c)))
        asked = dict.fromkeys([*self.for_notes, *map(Question, order), *self._of_outputs])
        if not self.settling:
            return list(asked)
        disputed = self.disputes().keys() | {r.question for r in self.reviews if r.settling}
        return [question for question in asked if question in disputed]

    def disputes(self) -> dict[Question, list[Review]]:
        """Returns each person's answer to the questions on which no answer has a majority."""
        return {
            question: answers
            for question, answers in sorted(by_question(self.reviews).items())
            if not majority(answers) and question.id in self.questions
        }

    def progress(self, reviewer: str) -> NoteProgress:
        own = self.answers_of(reviewer).items()
        return note_progress(review for question, review in own if question in self.for_notes)

    def answers_of(self, reviewer: str) -> dict[Question, Review]:
        name = person(reviewer)
        own = in_force(review for review in self.reviews if review.person == name)
        return {review.question: review for review in own if review.settling or not self.settling}

    def review(
        self,
        reviewer: str,
        question: Question,
        verdict: bool | None,
        answer: str = "",
        note: str = "",
    ) -> Review:
        """Returns an unsaved review. A clear case with no `answer` keeps its expected one.

        Without a verdict, it is a comment.
        """
        about_clear_case = verdict and not question.output
        return Review(
            reviewer=check_name(reviewer),
            by_model=names_a_model(self.context.spec, reviewer),
            **question._asdict(),
            verdict=verdict,
            answer=self._right_answer(question, answer.strip()) if about_clear_case else None,
            note=note.strip(),
            settling=self.settling,
        )

    def _right_answer(self, question: Question, typed: str) -> str | None:
        case, labels = self.cases[question.case_id], self.context.spec.app.labels
        if not typed and self.needs_answer(question):
            raise InputError("This case has no expected answer yet. Give the right answer.")
        accepted = {normalise(text) for text in (case.expected or "", *case.also_accepted)}
        if not typed or normalise(typed) in accepted:
            return case.expected
        return known_label(labels, typed) if labels else typed

    def save(self, reviews: Sequence[Review]) -> None:
        """A logged conversation is copied to the store only once someone has spoken of it."""
        unstored = {review.output for review in reviews if review.output} - self._offered.keys()
        self.store.append(SHOWN_OUTPUTS, [self.outputs[key] for key in unstored], PARTITION)
        self._offered |= {key: self.outputs[key] for key in unstored}
        self.store.append(REVIEWS, reviews, PARTITION)
        self.reviews += reviews

    def undo(self, reviewer: str, entry_id: str | None = None) -> Question:
        """Takes back one answer given in this mode. The one before it, if any, stands again."""
        alike = (r for r in self.reviews if r.settling == self.settling)
        last = to_undo((r for r in alike if r.question.id in self.questions), reviewer, entry_id)
        self.save(
            [self.review(reviewer, last.question, None).model_copy(update={"undoes": last.id})]
        )
        return last.question

    def close(self) -> None:
        """Compacts the answers, each of which was stored as a part of its own."""
        self.store.compact(PARTITION)
