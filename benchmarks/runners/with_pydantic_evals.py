import json
import sys
from pathlib import Path

import anthropic
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

model, concurrency = sys.argv[1:]
client = anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient())


async def answer(question: str) -> str:
    reply = await client.messages.create(
        model=model, max_tokens=1024, messages=[{"role": "user", "content": question}]
    )
    return "".join(block.text for block in reply.content if block.type == "text")


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
cases = [Case(inputs=row["input"], expected_output=row["target"]) for row in rows]
dataset = Dataset(name="throughput", cases=cases, evaluators=[EqualsExpected()])
dataset.evaluate_sync(answer, max_concurrency=int(concurrency), progress=False)
