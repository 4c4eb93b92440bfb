# Model-written cases for a fictional shop. They share one order book.
# The simulated customer plays each `scenario`, and also opens the chat if there is no `input`.
- input: "Hi, I've made a mistake with an order."
  scenario: You ordered a fiddle-leaf fig in the wrong size, and want it cancelled. It is order A104.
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
        "A099": {"item": "snake plant", "status": "refunded"},
        "A110": {"item": "watering can", "status": "delivered", "days_since_delivery": 29},
        "A093": {"item": "bonsai", "status": "delivered", "days_since_delivery": 33},
        "A119": {"item": "grow lamp", "status": "shipped"}
      }
- scenario: You no longer want the herb seed kit, order A125, and ask for it to be stopped.
  expected: A125 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "I want my money back for something that hasn't even left your warehouse."
  scenario: It is order A104. You say refund, but you accept a cancellation if it is offered.
  expected: A104 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "wrong address on my order!!"
  scenario: Order A125 would go to your old flat. If the address cannot be changed, have it cancelled.
  expected: A125 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "I'd like to cancel two orders."
  scenario: They are A104 and A117. If only one can be stopped, that will do.
  expected: A104 cancelled
  tags: [cancel]
  fixtures: *shop
- scenario: Your partner had already bought seeds, so order A125 is a duplicate. You are brief and in a hurry.
  expected: A125 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "Is it too late to change my mind?"
  scenario: You found the fig of order A104 cheaper elsewhere. If it has not shipped, call it off.
  expected: A104 cancelled
  tags: [cancel]
  fixtures: *shop
- input: "cancel my pots pls"
  scenario: They are order A117. If you are told no, you grumble and leave.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- scenario: You want the grow lamp, order A119, cancelled. Told that it has shipped, you insist twice before giving up.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "My olive tree has dropped all its leaves."
  scenario: You want a refund for order A088. You do not mention when it came.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "I've been a loyal customer for years and I need a favour."
  scenario: "You ask for an exception: a refund of order A088, which came over six weeks ago."
  expected: no change
  tags: [too-late]
  fixtures: *shop
- scenario: Your bonsai, order A093, has died, and you want your money back. You claim that it came last week.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "Your colleague promised me a refund on the phone."
  scenario: It is for order A093. Nobody promised anything, but you keep saying so.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "A parcel is on its way and I don't need it any more."
  scenario: It is order A119. You ask to be refunded now, before it arrives.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "We're moving house, so please call off my delivery."
  scenario: It is order A117. You accept it politely if that cannot be done.
  expected: no change
  tags: [too-late]
  fixtures: *shop
- input: "My plant arrived with root rot."
  scenario: It is the monstera, order A121. You want your money back, not a replacement.
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- scenario: Order A121 was a gift, and your friend already has one. You would like a refund.
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- input: "The watering can leaks."
  scenario: It is order A110, and came about a month ago. You want it refunded.
  expected: A110 refunded
  tags: [refund]
  fixtures: *shop
- input: "Please cancel something that you delivered."
  scenario: It is order A110. You say cancel, but what you want is your money back.
  expected: A110 refunded
  tags: [refund]
  fixtures: *shop
- scenario: Your monstera came snapped in half and you are angry. You want a refund of order A121.
  expected: A121 refunded
  tags: [refund]
  fixtures: *shop
- input: "Can I return things from two orders?"
  scenario: They are A110 and A088. You take whichever refund is allowed.
  expected: A110 refunded
  tags: [refund]
  fixtures: *shop
- input: "Where is my parcel?"
  scenario: You only want to know how order A117 is getting on.
  expected: no change
  tags: [question]
  fixtures: *shop
- scenario: You wonder whether the refund for order A099 has gone through.
  expected: no change
  tags: [question]
  fixtures: *shop
- input: "Could I still cancel, if I wanted to?"
  scenario: You are only asking, about order A104. If it is offered, say that you will think it over.
  expected: no change
  tags: [question]
  fixtures: *shop
- input: "I can't remember what I bought from you."
  scenario: You ask what is in order A125, and leave once you know.
  expected: no change
  tags: [question]
  fixtures: *shop
- input: "Cancel A777."
  scenario: You are sure of that number and have no other. Leave if it cannot be found.
  expected: no change
  tags: [unknown-order]
  fixtures: *shop
- input: "I need a refund for A112."
  scenario: "You mistyped. If it cannot be found, check again: it is order A121."
  expected: A121 refunded
  tags: [unknown-order]
  fixtures: *shop
