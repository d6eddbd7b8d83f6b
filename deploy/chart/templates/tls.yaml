{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "annals.name" . }}
{{- $hosts := append (include "annals.hosts" . | splitList ",") "localhost" }}
{{- $addresses := concat (list "127.0.0.1" .Values.service.clusterIP) .Values.tls.addresses | compact | uniq }}
{{- $names := concat $hosts $addresses | join "," }}

{{- $ca := dict }}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name)).data }}
{{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- $ca = genCA (printf "%s-ca" $name) 3650 }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "annals.metadata" (list . "-ca") | nindent 2 }}
  annotations:
    # The API server and the clients have been told to trust it.
    helm.sh/resource-policy: keep
data:
  tls.crt: {{ $ca.Cert | b64enc }}
  tls.key: {{ $ca.Key | b64enc }}
---
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "annals.tlsSecret" .) }}
{{- $data := $kept.data }}
{{- if or (ne (dig "metadata" "annotations" "annals/names" "" $kept) $names) (ne (dig "data" "ca.crt" "" $kept) (b64enc $ca.Cert)) }}
{{- $made := genSignedCert $name $addresses $hosts 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "annals.metadata" (list . "-tls") | nindent 2 }}
  annotations:
    annals/names: {{ $names | quote }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
