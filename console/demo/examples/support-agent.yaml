title: Settle a support ticket (scripted practice model)
context:
  ticket: My mug arrived broken. Please refund $18.00 of payment pi_support.
context_schema:
  ticket:
    type: string
    required: true
    description: Up to $50.00 is refunded unattended. Ask for $400.00 to see it held.
nodes:
  - id: settle
    type: agent
    label: Settle the ticket
    # The demo's model is a script that looks for a payment and an amount. It is not a language model.
    connection: practice-model
    model: scripted-practice-model
    system: You work in customer support. Refund what the ticket fairly asks for, then write a short reply.
    input_from: "{{ctx.ticket}}"
    tools: [stripe.refund_create]
    budget:
      max_steps: 4
      max_tool_calls: 2
      max_spend_cents: 5000
