"""Finds the public data sets, which are no part of the project."""

import os
from pathlib import Path


def public_data() -> Path:
    if "EVALCLIMB_PUBLIC_DATA" not in os.environ:
        raise SystemExit("Set EVALCLIMB_PUBLIC_DATA to the folder of public data.")
    return Path(os.environ["EVALCLIMB_PUBLIC_DATA"]) / "datasets"
