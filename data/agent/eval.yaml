# A support agent with tools talks to a simulated customer, and is graded by what it did to the
# order book. A climb may edit its policy and the descriptions of its tools.
name: returns-agent
app:
  model: claude-haiku-5-5
  system: prompt.md
  tools:
    - python: shop.py:find_order
      description: tools/find_order.md
    - python: shop.py:cancel_order
      description: tools/cancel_order.md
    - python: shop.py:refund_order
      description: tools/refund_order.md
  user:
    model: claude-sonnet-5-6
    max_turns: 6
cases:
  - path: cases.yaml
    kind: handwritten
graders:
  - type: python
    python: grader.py:order_book_is_right
repeats: 2
