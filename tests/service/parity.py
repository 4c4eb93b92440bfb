"""A scripted app that tells odd from even, and is wrong where a test says so."""

from tests.evals import number_in, odd_rows, parity

# Each round appends a line that the app below answers to.
PROPOSER = """
from evalclimb import Edit, Patch

def propose(brief):
    return Patch(why="Slips.", edits=[Edit(file="prompt.md", old="", new="Think twice.")])
"""
CLIMB = {
    "min_gain": 0.4,
    "max_rounds": 1,
    "drafts": 1,
    "proposer": {"python": "propose.py:propose"},
}


def rows(count, first=0):
    return odd_rows(first + count)[first:]


def app(is_wrong=lambda number, request: False):
    def answer(request):
        number = number_in(request.user)
        return parity(number + bool(is_wrong(number, request)))

    return answer


def worse(number, _):
    return number % 3 == 0


def careless_if_told(number, request):
    return "careless" in request.system and number % 3 == 0


def sloppy_until_patched(number, request):
    return "Think twice." not in request.system and number % 5 != 0
