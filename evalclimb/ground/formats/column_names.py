"""What a column may hold, going by the words of its name."""

import re
from functools import lru_cache
from typing import Literal

from evalclimb.ground.formats.fields import THREADS

Meaning = Literal[
    "gold",  # the right answer, beyond doubt: `ground_truth`
    "answer",  # the right answer, unless the file is a log: `answer`
    "label",  # the right answer of a classifier, or a verdict on a reply: `label`
    "reply",  # what an app said, unless it is an example of what it should say: `output`
    "like_an_answer",  # `solution`, `expected_tools`
    "options",
    "history",
    "given",  # something else that an app must be given, however short: `image`
    "text",  # a part of the question, if it holds text: `passage`
    "remark",  # for people to read, however long: `explanation`
    "detail",  # about the record: `id`, `topic`
    "unknown",
]
ANSWER_MEANINGS: tuple[Meaning, ...] = ("gold", "answer", "label", "reply", "like_an_answer")

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")


def words(name: str) -> list[str]:
    """Returns the words of `goldAnswers` or `gold_answer_2`, in lower case and the singular."""
    found = (re.sub(r"ies$", "y", word.lower()) for word in _WORD.findall(name))
    return [re.sub(r"(?<=\w\w)s$", "", word) for word in found]


def _set(text: str) -> frozenset[str]:
    return frozenset(words(text))


_RIGHT = _set("expected gold golden truth groundtruth gt ideal desired")
_RIGHT_IF_QUALIFIED = _set("correct true right best reference ref target")
_MACHINE = _set(
    "model actual predicted prediction pred generated ai bot llm assistant agent gpt chatgpt"
)
_ANSWER = _set("answer ans")
_REPLY = _set("response output completion reply generation prediction")
_LABEL = _set("label intent queue category class")
_FILLER = _set("ground final text key body message outcome result")
_PLAIN = _RIGHT | _RIGHT_IF_QUALIFIED | _MACHINE | _ANSWER | _REPLY | _LABEL | _FILLER
_LIKE_AN_ANSWER = _RIGHT | _RIGHT_IF_QUALIFIED | _ANSWER | _REPLY
_LIKE_AN_ANSWER |= _set(
    "label solution result outcome summary decision rubric criteria assertions chosen"
)
_OPTIONS = _set("options choices endings")
_GIVEN = _set("image img picture photo audio video scenario persona distractor") | _OPTIONS
_TEXT = _set(
    "question input prompt query instruction text body content message description title "
    "context passage paragraph document doc article story sentence premise hypothesis evidence "
    "table schema code hint task problem utterance turn conversation dialog dialogue system"
)
_REMARK = _set("note comment remark explanation rationale reasoning reason metadata meta feedback")
_DETAIL = _set(
    "id uuid number no index idx unnamed date time timestamp at created updated type kind tag "
    "topic subject category subcategory domain section difficulty level language split dataset "
    "version source name author owner email address status group count length tokens score model "
    "from to cc sender requester reporter assignee customer contact company product street agent "
    "priority severity channel region country city phone ip birth user"
)
_OF_A_RUN = _set("model score rating verdict grade feedback judge acceptable passed latency tokens")
_FILE_OF_A_RUN = _set("log history results predictions outputs responses traces")


@lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning:
    """The last word says most: `answer_type` is a type, and `gold_passage` a passage."""
    said = words(str(name).rpartition(".")[2])
    if not said:
        return "unknown"
    if _PLAIN.issuperset(said) and (found := _kind_of_answer(set(said))):
        return found
    last, others = said[-1], set(said[:-1])
    if last == "history" or (last in ("message", "turn") and others & {"previous", "prior"}):
        return "history"
    if last in _OPTIONS and others <= {"answer", "multiple", "mc"}:
        return "options"
    if last in _REMARK:
        return "remark"
    points_at_the_answer = others & _RIGHT or last in ("index", "idx", "number", "name")
    if last in _DETAIL and not (points_at_the_answer and others & _LIKE_AN_ANSWER):
        return "detail"
    if _LIKE_AN_ANSWER.intersection(said) and (last not in _TEXT or others & _ANSWER):
        return "like_an_answer"
    if _GIVEN.intersection(said):
        return "given"
    return "text" if _TEXT.intersection(said) else "unknown"


def _kind_of_answer(said: set[str]) -> Meaning | None:
    if said & _RIGHT or (said & _RIGHT_IF_QUALIFIED and said & (_ANSWER | _REPLY | _LABEL)):
        return "gold"
    if said & _REPLY or (said & _MACHINE and said - _MACHINE):
        return "reply"
    if said & (_ANSWER | {"reference", "target"}):
        return "answer"
    return "label" if said & _LABEL else None


def names_turns(name: str) -> bool:
    return words(name)[-1:] == ["turn"]


def names_a_machine(name: str) -> bool:
    return not _MACHINE.isdisjoint(words(name))


def is_a_further_check(name: str) -> bool:
    """Says whether a column, as `expected_tools` does, asks for something beside an answer."""
    said = set(words(name))
    return bool(said & _RIGHT) and said.isdisjoint(_ANSWER | _REPLY | {"solution"})


def is_named_as_a_run(file: str) -> bool:
    return not _FILE_OF_A_RUN.isdisjoint(words(file.rpartition("/")[2]))


def tells_of_a_run(name: str) -> bool:
    """Says whether a column shows that an app has answered already, as `latency` does."""
    return not _OF_A_RUN.isdisjoint(said := words(name)) or "_".join(said) in THREADS
