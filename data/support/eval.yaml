# Ticket routing for Fellgate, a fictional shop. The tickets and their queues are model-written.
# As in most shops, a queue's name does not say all that it handles; nor does the first-draft prompt.
name: support-routing
app:
  model: local:HuggingFaceTB/SmolLM3-3B
  system: prompt.md
  labels: [accounts, delivery, guides, repairs, returns, sales]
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
  max_rounds: 2
  drafts: 1
