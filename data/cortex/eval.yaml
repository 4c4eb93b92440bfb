# A Snowflake Cortex agent, graded on the RAG triad. Its cases are its own past questions.
# It has none yet: `evalclimb docs cortex` says how to load them.
name: cortex-agent
app:
  python: app.py:answer
  files: [agent.yaml]
  env: [SNOWFLAKE_URL, SNOWFLAKE_TOKEN]
cases:
  - block: cortex-events    # saved by connect.py
graders:
  - type: rubric
    name: context_relevance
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
climb:
  min_gain: 0.15                       # look for a gain of at least 15 percentage points
  proposer: {model: claude-opus-5-6}   # the model that writes the edits
