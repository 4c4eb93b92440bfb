"""Helpers for tests that run the default eval of `write_eval`."""

import re

import pandas as pd


def parity(number):
    return "yes" if number % 2 else "no"


def odd_rows(count, **columns):
    return [{"text": f"Is {n} odd?", "answer": parity(n), **columns} for n in range(count)]


def number_in(text):
    return int(re.search(r"\d+", text)[0])


def right(request):
    return parity(number_in(request.user))


def table(eval_file, name):
    """Read by pandas alone, as a user would."""
    return pd.read_parquet(eval_file.parent / ".evalclimb" / name)
