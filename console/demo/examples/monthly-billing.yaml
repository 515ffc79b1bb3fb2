title: Bill the open invoices
nodes:
  - id: due
    type: effect
    label: Read the open invoices
    action_id: sql.query
    connection: billing
    args:
      statement: SELECT number, customer, card, amount_cents FROM invoices WHERE payment IS NULL ORDER BY number

  - id: charge
    type: effect
    label: Charge each invoice
    action_id: stripe.charge_create
    for_each: "{{nodes.due.rows}}"
    for_each_max_size: 200
    once_key: "{{ctx.item.number}}"
    args:
      amount_cents: "{{ctx.item.amount_cents}}"
      customer: "{{ctx.item.customer}}"
      payment_method: "{{ctx.item.card}}"
      description: "Invoice {{ctx.item.number}}"

  - id: paid
    type: transform
    label: Match payments with invoices
    input_from:
      invoices: "{{nodes.due.rows}}"
      payments: "{{nodes.charge.items}}"
    code: |
      pairs = zip(input["invoices"], input["payments"])
      output = [{"number": invoice["number"], "payment": payment["id"]} for invoice, payment in pairs if payment]

  # The rows that a statement touches are its count. Leave out the WHERE, and it is rolled back and held.
  - id: record
    type: effect
    label: Mark each invoice as paid
    action_id: sql.execute
    connection: billing
    for_each: "{{nodes.paid.output}}"
    for_each_max_size: 200
    args:
      statement: UPDATE invoices SET payment = :payment WHERE number = :number
      params: "{{ctx.item}}"
