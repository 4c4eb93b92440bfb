"""The rubric judge, on a real model, against the human labels of NQ301.

python -m benchmarks.judge_nq301 [--model M] [--answers N]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.public import public_data
from evalclimb import Eval
from evalclimb.presentation.validation import describe

CRITERION = "The answer is a correct answer to the question."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--answers", type=int, default=150)
    flags = parser.parse_args()
    labels = str((public_data() / "nq301/NQ301_human.tsv").resolve())
    columns = {"path": labels, "input": "Question"}
    spec = {
        "name": "nq301",
        "app": {"logged": True},
        "cases": [columns | {"logged": "Model answer"}],
        "graders": [{"type": "rubric", "model": flags.model, "criteria": [CRITERION]}],
        "concurrency": 32,
        "validation": {
            "max_labels": flags.answers,
            "labels": [columns | {"answer": "Model answer", "label": "Acceptable?"}],
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "eval.yaml").write_text(json.dumps(spec))
        result = Eval(folder).validate()
    print(describe(result))
    print(f"{flags.model}: {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
