# Claude Code works on small tasks in a shop's code, and hidden tests check the shop's rules for
# money. The skill should teach those rules, but its description is off the mark and its reference
# is out of date. A model wrote the tasks and their tests.
name: money-skill
app:
  agent: claude-code
  model: claude-sonnet-5-6
  files: [.claude/skills/money/]
cases:
  - path: tasks.yaml
    kind: handwritten
graders:
  - type: tests
    command: [python3, test_task.py]
  - type: skill_used
    name: triggered
    tags: [money]
  - type: skill_used
    name: left alone
    negate: true
    tags: [unrelated]
repeats: 2
climb:
  min_gain: 0.4 # forty tasks can show only a large gain
