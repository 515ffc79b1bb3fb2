title: Bill the open invoices
nodes:
  - id: due
    type: effect
    label: Read the open invoices
    action_id: sql.query
    connection: billing
    args:
      statement: SELECT number, customer, card, amount_cents FROM invoices WHERE payment IS NULL ORDER BY number

  - id: invoice
    type: each
    label: For each invoice
    for_each: "{{nodes.due.rows}}"
    for_each_max_size: 200
    once_key: "{{ctx.item.number}}"
    nodes:
      - id: charge
        type: effect
        label: Charge it
        action_id: stripe.charge_create
        args:
          amount_cents: "{{ctx.item.amount_cents}}"
          customer: "{{ctx.item.customer}}"
          payment_method: "{{ctx.item.card}}"
          description: "Invoice {{ctx.item.number}}"

      # The rows that a statement touches are its count. Leave out the WHERE, and it is rolled back and held.
      - id: record
        type: effect
        label: Mark it as paid
        action_id: sql.execute
        connection: billing
        args:
          statement: UPDATE invoices SET payment = :payment WHERE number = :number
          params: {payment: "{{nodes.charge.id}}", number: "{{ctx.item.number}}"}
