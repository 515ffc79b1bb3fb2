title: Collect overdue invoices
context:
  overdue:
    - {number: D-1, customer: cus_d1, card: pm_card_visa, cents: 4900, email: first@example.com}
    - {number: D-2, customer: cus_d2, card: pm_card_chargeDeclined, cents: 12000, email: second@example.com}
    - {number: D-3, customer: cus_d3, card: pm_card_visa, cents: 0, email: third@example.com}
    - {number: D-4, customer: cus_d4, card: pm_card_visa, cents: 2900, email: fourth@example.com}
nodes:
  - id: dun
    type: each
    label: For each invoice
    for_each: "{{ctx.overdue}}"
    cond: "{{ctx.item.cents}} > 0"
    once_key: "{{ctx.item.number}}"
    tolerated_failures: 80
    nodes:
      - id: charge
        type: effect
        label: Charge it
        action_id: stripe.charge_create
        args:
          customer: "{{ctx.item.customer}}"
          payment_method: "{{ctx.item.card}}"
          amount_cents: "{{ctx.item.cents}}"

      - id: thank
        type: effect
        label: Send a receipt
        action_id: email.send
        args:
          to: "{{ctx.item.email}}"
          subject: "Invoice {{ctx.item.number}} is paid"
          text: "Thank you. Your payment is {{nodes.charge.id}}."

      # Only for a card that was refused. Nobody is told so because our own key has expired.
      - id: tell
        type: effect
        label: Ask for another card
        if_refused: charge
        action_id: email.send
        args:
          to: "{{ctx.item.email}}"
          subject: "We could not collect invoice {{ctx.item.number}}"
          text: "{{errors.charge.message}} Please give us another card."
