# Question answering over the handbook of a fictional ferry line. All text is model-written.
name: ferry-handbook
app:
  python: app.py:answer
  model: claude-haiku-5-5
  files: [prompt.md]
  env: [ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL]
cases:
  - path: questions.csv
    kind: handwritten
    input: question
    expected: answer
graders:
  # Reported only: it measures the retriever, which no edit to the prompt can change.
  - type: rubric
    name: context_relevance
    required: false
    model: claude-sonnet-5-6
    sees: [context]
    criteria: ["At least one passage holds the facts that the question asks for."]
  - type: rubric
    name: groundedness
    model: claude-sonnet-5-6
    sees: [context, answer]
    criteria: ["Every fact that the answer states is in the passages."]
  - type: rubric
    name: answer_relevance
    model: claude-sonnet-5-6
    sees: [answer]
    criteria: ["The answer gives the information that the question asks for."]
