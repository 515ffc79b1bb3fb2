title: Refund customers and tell them
context_schema:
  refunds:
    type: table
    required: true
    description: One row for each refund, with the columns payment, email and amount.
nodes:
  - id: refund
    type: effect
    label: Refund each payment
    action_id: stripe.refund_create
    for_each: "{{ctx.refunds}}"
    # However often the file is submitted, a payment is refunded once.
    once_key: "{{ctx.item.payment}}"
    args:
      payment_intent: "{{ctx.item.payment}}"
      amount: "{{ctx.item.amount}}"

  # A refund that failed or was left out keeps its place as null, so its customer is not told.
  - id: refunded
    type: transform
    label: Keep the rows that were refunded
    input_from:
      rows: "{{ctx.refunds}}"
      results: "{{nodes.refund.items}}"
    code: |
      output = [row for row, result in zip(input["rows"], input["results"]) if result]

  - id: tell
    type: effect
    label: Tell each customer
    action_id: email.send
    for_each: "{{nodes.refunded.output}}"
    for_each_max_size: 100
    args:
      to: "{{ctx.item.email}}"
      subject: Your refund is on its way
      text: "We have refunded {{ctx.item.amount}} USD of your payment {{ctx.item.payment}}."
