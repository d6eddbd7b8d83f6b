{{- if not .Values.keys.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "annals.keysSecret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "annals.metadata" (list . "-keys") | nindent 2 }}
  annotations:
    # Without the master key, the log's Secrets and seals cannot be read.
    helm.sh/resource-policy: keep
data:
  master-key: {{ get $kept "master-key" | default (randBytes 32 | sha256sum | b64enc) | quote }}
  token: {{ get $kept "token" | default (uuidv4 | b64enc) | quote }}
{{- end }}
{{- with .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "annals.metadata" (list $ "-database") | nindent 2 }}
data:
  url: {{ . | b64enc | quote }}
  {{- with $.Values.database.sqlUrl }}
  sql-url: {{ . | b64enc | quote }}
  {{- end }}
{{- end }}
