# Questions with examples: sayso ask "The app crashes on start" --questions examples/questions.yaml
team:
  type: choice
  instructions: Which team should handle this ticket?
  criteria:
    billing: Payments, invoices and refunds
    technical: Bugs and outages
    shipping: Deliveries
  examples:
    - state: My invoice shows the wrong VAT number
      answer: billing
    - state: The parcel went to my old address
      answer: shipping
    - state: Login fails after a password reset
      answer: technical
blocked:
  type: noul
  instructions: Is the customer unable to use the product?
