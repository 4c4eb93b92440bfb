# An app in another language: JSON on standard input, JSON on standard output.
name: message-urgency
app:
  command: [node, app.mjs]
  model: claude-haiku-5-5
  files: [prompt.md]
cases:
  - path: messages.csv
    kind: handwritten
    input: message
    expected: urgency
graders:
  - type: exact
