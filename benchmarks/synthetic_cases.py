"""Has a model write cases from the example agent's code, and prints each with its gap."""

import argparse
import shutil
import tempfile
from pathlib import Path

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases

EXAMPLE = Path(__file__).parents[1] / "data" / "agent"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--count", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copytree(EXAMPLE, Path(folder) / "agent")) / "eval.yaml"
        section = (
            f"model: {options.model}, code: [prompt.md, shop.py, tools], count: {options.count}"
        )
        path.write_text(f"{path.read_text()}build:\n  synthetic: {{{section}}}\n")
        print(Eval(path).build().synthetic)
        for case in sorted(latest_cases(open_context(path).history), key=lambda case: case.source):
            if case.kind == "synthetic":
                print(f"{case.source}\n  {case.input!r} -> {case.expected or 'decline'!r}")
            elif case.split == "train":
                print(f"anchor: {case.input!r}")


if __name__ == "__main__":
    main()
