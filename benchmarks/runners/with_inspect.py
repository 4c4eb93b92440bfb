import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate

model, concurrency = sys.argv[1:]
dataset = json_dataset(str(Path("cases.jsonl").resolve()))
task = inspect_ai.Task(dataset=dataset, solver=generate(), scorer=exact())
inspect_ai.eval(task, model=f"anthropic/{model}", max_connections=int(concurrency), display="none")
