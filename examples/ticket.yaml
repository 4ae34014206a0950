# A whole request: sayso ask --request examples/ticket.yaml
state: >-
  I was charged twice for order #4471, and this is the second time I have had to write.
  Please refund the extra payment today.
questions:
  team:
    type: choice
    instructions: Which team should handle this ticket?
    criteria:
      billing: Payments, invoices and refunds
      technical: Bugs and outages
      shipping: Deliveries
  mood:
    type: score
    instructions: How upset is the customer?
    criteria: [Calm, Annoyed, Furious]
  refund:
    type: noul
    instructions: Does the customer ask for a refund?
