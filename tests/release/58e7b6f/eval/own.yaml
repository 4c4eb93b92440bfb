name: own
app:
  python: own_app.py:reply
cases:
  - {path: cases.csv, kind: handwritten, input: text, expected: answer, split: part}
graders:
  - type: exact
faults: {backoff_s: 0.01}
