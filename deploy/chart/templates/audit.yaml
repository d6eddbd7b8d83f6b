{{- if .Values.audit.enabled }}
{{- if not .Values.tls.enabled }}
{{- fail "audit.enabled needs tls.enabled: over plain HTTP, the API server does not send its token" }}
{{- end }}
{{- $url := .Values.audit.url }}
{{- if and (not $url) .Values.service.clusterIP }}
{{- $url = printf (ternary "https://[%s]:%v" "https://%s:%v" (contains ":" .Values.service.clusterIP)) .Values.service.clusterIP .Values.service.port }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "annals.metadata" (list . "-audit") | nindent 2 }}
data:
  audit-policy.yaml: | {{- .Files.Get "files/audit-policy.yaml" | nindent 4 }}
  audit-sender.hcl: |
    audit {{ .Values.cluster.name | quote }} {
      capabilities = ["send"]
    }
  audit-webhook.yaml: |
    apiVersion: v1
    kind: Config
    current-context: annals
    clusters:
      - name: annals
        cluster:
          server: {{ required "audit.enabled needs audit.url or service.clusterIP" $url | trimSuffix "/" }}/v1/sources/{{ .Values.cluster.name }}/audit
          certificate-authority: ca.crt
    users:
      - name: annals
        user: {tokenFile: token}
    contexts:
      - name: annals
        context: {cluster: annals, user: annals}
{{- end }}
