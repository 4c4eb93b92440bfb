"""Makes cases of a conversation's user turns."""

from evalclimb.cases.case import Case, Kind, case_id
from evalclimb.conversation import Output
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.record import MAX_INPUT_CHARS, BadRecordError
from evalclimb.spec.cases import Turn


def check_input(conversation: Conversation) -> None:
    sizes = [len(conversation.messages[at].text) for at in conversation.user_turns]
    if not sizes:
        raise BadRecordError("it holds no user message, so there is no input")
    if max(sizes) > MAX_INPUT_CHARS:
        raise BadRecordError(f"its input is longer than the limit, {MAX_INPUT_CHARS:,} characters")


def to_cases(conversation: Conversation, turn: Turn, kind: Kind) -> list[Case]:
    last = len(conversation.user_turns) - 1
    # A ticket's label is for its opening text, and any other answer for the last thing asked.
    answered = 0 if kind == "ticket" and not conversation.is_case else last
    if conversation.is_case or turn == "last":
        return [_case(conversation, last, kind, conversation.answers)]
    if turn == "first":
        chosen = answered if conversation.answers else 0
        return [_case(conversation, chosen, kind, conversation.answers, keep_later=True)]
    return [
        _case(conversation, number, kind, conversation.answers if number == answered else ())
        for number in range(last + 1)
    ]


def _case(
    conversation: Conversation,
    turn: int,
    kind: Kind,
    answers: tuple[str, ...],
    keep_later: bool = False,
) -> Case:
    messages = conversation.messages
    start, end = [*conversation.user_turns, len(messages)][turn : turn + 2]
    text, history, reply = messages[start].text, messages[:start], messages[start + 1 : end]
    context = conversation.context.get(turn, ())
    # Words before a tool call announce it; they are no answer.
    answer = reply[-1].text if reply and not reply[-1].tool_calls else ""
    return Case(
        id=case_id(text, history, conversation.follow_ups, conversation.fixtures),
        input=text,
        history=history,
        follow_ups=conversation.follow_ups,
        fixtures=conversation.fixtures,
        expected=answers[0] if answers else None,
        also_accepted=answers[1:],
        expects_refusal=conversation.expects_refusal,
        must_pass=conversation.must_pass,
        graders=conversation.graders,
        unchecked=conversation.unchecked,
        logged=Output(answer=answer, transcript=reply, context=context)
        if reply or context
        else None,
        later_turns=messages[end:] if keep_later else (),
        tags=tuple(sorted(set(conversation.tags))),
        kind=kind,
        source=conversation.place,
        created_at=conversation.created_at,
        split=conversation.split or "train",
    )
