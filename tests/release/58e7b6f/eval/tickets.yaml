name: tickets
app:
  model: claude-haiku-5-5
  system: sorting.md
cases:
  - {path: tickets.csv, kind: ticket, input: text, expected: answer}
graders:
  - type: exact
climb:
  proof: confirm
  min_gain: 0.3
  max_rounds: 1
  drafts: 1
  proposer: {python: "proposer.py:take_care"}
confirm:
  traffic: [{path: inbox.csv, input: text}]
  labels: 20
