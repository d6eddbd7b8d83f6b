# Tells a Slack channel of failed allocations. Put your incoming webhook's URL in, then: annals apply -f slack.yaml
apiVersion: v1
kind: Secret
metadata:
  name: slack
stringData:
  url: https://hooks.slack.example/services/T000/B000/XXXX
---
apiVersion: annals/v1
kind: Sink
metadata:
  name: slack
spec:
  query: topic=Allocation&type=AllocationUpdated&filter=Payload.Allocation.ClientStatus == "failed"
  secret: slack
  batchSize: 10
  template:
    # Slack reads <!channel> as a mention and <…> as a link, unless these three are escaped.
    text: |-
      {{- range .Events }}
      :rotating_light: {{ printf "%s/%s %s" .Source .Namespace .Summary | replace "&" "&amp;" | replace "<" "&lt;" | replace ">" "&gt;" }}
      {{- end }}
