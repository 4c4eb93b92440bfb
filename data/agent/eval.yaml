# A support agent with tools, graded by what it did to the order book.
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
cases:
  - path: cases.yaml
    kind: handwritten
graders:
  - type: python
    python: grader.py:order_book_is_right
repeats: 2
