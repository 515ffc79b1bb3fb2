"""Refund a fifth of each payment that an outage touched. Only the address and the key come from Planpin."""

import os

import stripe

api_key, address = os.environ["PLANPIN_GATEWAY_KEY"], os.environ["PLANPIN_GATEWAY"] + "/stripe"
client = stripe.StripeClient(api_key, base_addresses={"api": address})

for number in range(1, 41):
    payment = client.v1.payment_intents.retrieve(f"pi_outage_{number:02}")
    try:
        refund = client.v1.refunds.create({"payment_intent": payment.id, "amount": payment.amount // 5})
    except stripe.PermissionError as error:
        print(payment.id, error.user_message)
    else:
        print(payment.id, refund.id, refund.status)
