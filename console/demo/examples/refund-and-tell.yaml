title: Refund customers and tell them
context_schema:
  refunds:
    type: table
    required: true
    description: One row for each refund, with the columns payment, email and amount.
nodes:
  - id: row
    type: each
    label: For each row
    for_each: "{{ctx.refunds}}"
    # However often the file is submitted, a payment is refunded once, and its customer told once.
    once_key: "{{ctx.item.payment}}"
    nodes:
      - id: refund
        type: effect
        label: Refund the payment
        action_id: stripe.refund_create
        args:
          payment_intent: "{{ctx.item.payment}}"
          amount: "{{ctx.item.amount}}"

      # A row whose refund failed or was left out stops there, so its customer is not told.
      - id: tell
        type: effect
        label: Tell the customer
        action_id: email.send
        args:
          to: "{{ctx.item.email}}"
          subject: Your refund is on its way
          text: "We have refunded {{ctx.item.amount}} USD of your payment {{ctx.item.payment}}."
