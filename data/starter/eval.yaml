# A starter eval. Put your own prompt in prompt.md and your own cases in tickets.csv
# (the ones there now are model-written, for a fictional shop). Paths are relative to this file.
name: my-eval

app:
  model: claude-haiku-5-5   # or local:<hub id or folder>; or your own code, with python, command or url
  system: prompt.md         # the file that a climb may edit
  labels: [accounts, delivery, guides, repairs, returns, sales]   # remove for free text

cases:
  - path: tickets.csv       # `evalclimb preview FILE` shows the cases that a file gives
    kind: ticket
    input: text             # column names
    expected: queue
    split: split            # remove for a 50/25/25 split into train, held-out and sealed

graders:
  - type: exact
  # - type: rubric
  #   model: claude-sonnet-5-6
  #   criteria: ["The reply names exactly one queue."]

repeats: 3                  # trials per case
# budget_usd: 5             # a hard cap for one run or climb

climb:
  min_gain: 0.15            # the smallest gain worth having; a smaller one needs more cases
  max_rounds: 6
  # proposer: {model: claude-opus-5-6}    # else the app's own model drafts the patches
