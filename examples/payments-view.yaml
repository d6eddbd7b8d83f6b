apiVersion: annals/v1
kind: View
metadata: {name: payments}
spec:
  query: topic=Payment
  columns:
    - {name: status, type: text, path: Type}
    - {name: amount, type: numeric, path: Payload.amount}
    - {name: country, type: text, path: Payload.country, index: true}
