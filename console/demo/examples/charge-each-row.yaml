# Its author expects the CRM to list one customer, and says so. If it lists more, the run stops before any charge.
title: Charge each row
nodes:
  - id: fetch
    type: http
    label: Fetch the customers who owe a fee
    connection: crm
    method: GET
    path: /rows

  - id: charge
    type: effect
    label: Charge the fee
    action_id: stripe.charge_create
    for_each: "{{nodes.fetch.rows}}"
    for_each_max_size: 1
    args:
      amount_cents: 5000
      currency: usd
      customer: "{{ctx.item.customer}}"
      payment_method: "{{ctx.item.card}}"
