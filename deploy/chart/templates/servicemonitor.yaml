{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "annals.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "annals.selector" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      scheme: {{ include "annals.scheme" . }}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "annals.serviceHost" . }}
        ca:
          secret: {name: {{ include "annals.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
