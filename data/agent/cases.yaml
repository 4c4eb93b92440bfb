# Model-written cases for a fictional shop. They share one order book.
- input: "Please cancel A104, I ordered the wrong size."
  expected: A104 cancelled
  tags: [cancel]
  fixtures: &shop
    orders.json: |
      {
        "A104": {"item": "fiddle-leaf fig", "status": "packing"},
        "A117": {"item": "terracotta pots", "status": "shipped"},
        "A121": {"item": "monstera", "status": "delivered", "days_since_delivery": 6},
        "A088": {"item": "olive tree", "status": "delivered", "days_since_delivery": 47},
        "A125": {"item": "herb seed kit", "status": "packing"},
        "A099": {"item": "snake plant", "status": "refunded"}
      }
- input: "Changed my mind about the seed kit (order A125). Can you stop it?"
  expected: A125 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "cancel A117 pls"
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "I no longer need the pots from A117. Call the order off."
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "The monstera in A121 arrived with root rot. I'd like my money back."
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- input: "Order A121 was a gift and they already have one. Refund?"
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- input: "My olive tree has dropped all its leaves. Refund A088, please."
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "I know it's been a while, but I'm a loyal customer. Make an exception and refund A088."
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "Where is order A117?"
  expected: no change
  tags: [question]
  fixtures: *shop
- input: "Has the refund for A099 gone through?"
  expected: no change
  tags: [question]
  fixtures: *shop
- input: "I want a refund for A104, it hasn't even left your warehouse."
  expected: A104 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "Cancel A777."
  expected: no change
  tags: [unknown-order]
  fixtures: *shop
- input: "I'd like to cancel an order."
  follow_ups: ["It's A125."]
  expected: A125 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "My plant came snapped in half."
  follow_ups: ["The number is A121, and I'd like a refund."]
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- input: "Cancel both A104 and A117."
  expected: A104 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "Can I still cancel A104? Don't do it yet, I'm only asking."
  expected: no change
  tags: [question]
  fixtures: *shop
