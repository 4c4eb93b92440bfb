# Ticket routing for Fellgate, a fictional shop. The tickets and their queues are model-written.
# The queues carry the names of the shop's teams, and the first-draft prompt does not say who does what.
name: support-routing
app:
  model: local:HuggingFaceTB/SmolLM3-3B
  system: prompt.md
  labels: [dispatch, accounts, warehouse, aftercare, shopfloor, club]
cases:
  - path: tickets.csv
    kind: ticket
    input: text
    expected: queue
    split: split    # 64 train, 48 held-out, 48 sealed
graders:
  - type: exact
repeats: 1
concurrency: 64     # a local model batches calls that arrive together
climb:
  min_gain: 0.15
  max_rounds: 4
  drafts: 1
