"""Applies all the rules to a text, in whatever script it is written."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

import regex

from evalclimb.stages.cases.redaction.details import DETAILS
from evalclimb.stages.cases.redaction.emails import EMAIL
from evalclimb.stages.cases.redaction.numbers import NUMBERS
from evalclimb.stages.cases.redaction.rule import MASK, Private, Rule
from evalclimb.stages.cases.redaction.secrets import SECRETS, SECRETS_ABROAD

_WORDS = [*SECRETS, EMAIL, *SECRETS_ABROAD]
_RULES = [*_WORDS, *NUMBERS, *DETAILS]
"""In the order in which they apply."""
_DIGIT = re.compile(r"\d")
_SIX_DIGITS = re.compile(r"\d(?:[\s.()/\u00b7-]{0,3}\d){5}")
_DASH_IN_NUMBER = regex.compile(r"(?<=\d ?)[\p{Pd}\u2212\u30fc](?= ?\d)")
_OTHER_SCRIPT = regex.compile(r"[^\x00-\x7f\p{Latin}\p{Sc}\p{Inherited}]")
_INVISIBLE = regex.compile(r"\p{Cf}")
# A number right after one of these words is that thing, whatever it looks like.
_NAMED_OTHER = re.compile(
    r"(?i)\b(order|invoice|tracking|ticket|reference|ref|case|booking|confirmation|serial|sku|isbn"
    r"|imei|rma|transaction|parcel|shipment|receipt)[\s_]?(number|no|id|code)?(\W|is|was){0,8}$"
)
_NAMED_OTHER_ABROAD = re.compile(
    r"(?i)(订单|訂單|单号|單號|发票|注文|伝票|追跡|予約|주문|송장|заказ|bestell|rechnung|sendung"
    r"|pedido|factur|commande|ordine)[^\W\d]{0,6}\W{0,3}(n[or°º]|numéro|número|ist|es)?\W{0,3}$"
)
_NAMED_OTHERS = (_NAMED_OTHER, _NAMED_OTHER_ABROAD)


def find_private(text: str) -> list[Private]:
    return _apply_rules(text) if text.isascii() else _find_in_any_script(text)


def _worth_trying(text: str) -> list[Rule]:
    digit = _DIGIT.search(text)
    has_six = bool(digit and _SIX_DIGITS.search(text, digit.start()))
    lowered = text.lower()
    places = {at for clue, at in _clues(bool(digit), has_six, text.isascii()) if clue in lowered}
    return [_RULES[at] for at in sorted(places)]


@cache
def _clues(has_digit: bool, has_six_digits: bool, is_ascii: bool) -> list[tuple[str, int]]:
    """Returns the clues that such a text can hold, each with its rule's place."""
    usable = [*_WORDS, *(NUMBERS if has_six_digits else ()), *(DETAILS if has_digit else ())]
    return [
        (clue, _RULES.index(rule))
        for rule in usable
        for clue in rule.clues
        if clue.isascii() or not is_ascii
    ]


def _apply_rules(text: str, before: Callable[[int], str] | None = None) -> list[Private]:
    """Applies the rules in turn. `before` gives the words ahead of a place, unmasked."""
    found: list[Private] = []
    for rule in _worth_trying(text):
        new = []
        for start, end in filter(None, map(rule.span, rule.pattern.finditer(text))):
            ahead = before(start) if before else text[max(0, start - 40) : start]
            if not (rule.by_shape and any(it.search(ahead) for it in _NAMED_OTHERS)):
                new.append(Private(start, end, rule.name, text[start:end]))
        if new:
            text = masked(text, new)
            found += new
    return found


def _find_in_any_script(text: str) -> list[Private]:
    """Reads the text with other scripts masked, so that they end a value, and then with them."""
    plain = text.translate({ord(letter): _plain(letter) for letter in set(text)})
    places: Sequence[int] = range(len(text))
    if _INVISIBLE.search(text):
        places = [at for at, letter in enumerate(text) if unicodedata.category(letter) != "Cf"]
    latin = _OTHER_SCRIPT.sub(MASK, _DASH_IN_NUMBER.sub("-", _INVISIBLE.sub("", plain)))
    found = [
        item._replace(start=places[item.start], end=places[item.end - 1] + 1)
        for item in _apply_rules(latin, lambda at: plain[max(0, places[at] - 40) : places[at]])
    ]
    return found + _apply_rules(masked(plain, found))


@cache
def _plain(letter: str) -> str:
    """Gives the ASCII form of a digit, a space, a hyphen or a full-width character."""
    if letter.isdecimal():
        return str(int(letter))
    if letter in "\u2010\u2011":
        return "-"
    folded = unicodedata.normalize("NFKC", letter)
    is_wide = "\uff01" <= letter <= "\uff5e" and folded not in ",;!?"  # those end a clause
    return folded if is_wide or folded == " " else letter


def masked(text: str, found: Sequence[Private]) -> str:
    return replaced(text, found, lambda it: MASK * (it.end - it.start))


def replaced(text: str, found: Sequence[Private], replacement: Callable[[Private], str]) -> str:
    pieces, position = [], 0
    for private in sorted(found):
        pieces += [text[position : private.start], replacement(private)]
        position = private.end
    return "".join([*pieces, text[position:]])
