name: codes
app:
  model: claude-haiku-5-5
  system: prompt.md
cases:
  - path: cases.csv
    kind: handwritten
    input: text
    expected: answer
    split: part
graders:
  - type: exact
  - type: python
    python: grader.py:grade
  - type: rubric
    model: claude-sonnet-5-6
    votes: 1
    criteria: [The reply gives the code that was asked for.]
concurrency: 1
faults: {backoff_s: 0.01}
climb:
  min_gain: 0.4
  max_rounds: 2
  drafts: 1
  proposer: {python: "proposer.py:propose"}
