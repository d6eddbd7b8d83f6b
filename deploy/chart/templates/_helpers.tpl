{{/* A StatefulSet's name must leave room for the hash in its Pods' labels. */}}
{{- define "annals.name" -}}
{{- ternary .Release.Name (printf "%s-annals" .Release.Name) (contains "annals" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "annals.selector" -}}
app.kubernetes.io/name: annals
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "annals.labels" -}}
{{ include "annals.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root, and what to add to the name. */}}
{{- define "annals.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "annals.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "annals.labels" $root | nindent 2 }}
{{- end }}

{{/* It is empty for a server with a private Postgres. */}}
{{- define "annals.databaseSecret" -}}
{{- if and .Values.database.existingSecret (or .Values.database.url .Values.database.sqlUrl) }}
{{- fail "give database.existingSecret, or database.url and database.sqlUrl, not both" }}
{{- end }}
{{- .Values.database.existingSecret | default (ternary (printf "%s-database" (include "annals.name" .)) "" (ne .Values.database.url "")) -}}
{{- end }}

{{- define "annals.keysSecret" -}}
{{- .Values.keys.existingSecret | default (printf "%s-keys" (include "annals.name" .)) -}}
{{- end }}

{{- define "annals.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "annals.name" .)) -}}
{{- end }}

{{- define "annals.scheme" -}}
{{- ternary "https" "http" .Values.tls.enabled -}}
{{- end }}

{{- define "annals.serviceHost" -}}
{{- include "annals.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The names under which clients reach the servers, between commas. */}}
{{- define "annals.hosts" -}}
{{- $name := include "annals.name" . }}
{{- $host := include "annals.serviceHost" . }}
{{- $own := list $host (printf "%s.cluster.local" $host) (trimSuffix ".svc" $host) $name .Values.ingress.host }}
{{- concat $own .Values.tls.hosts | compact | uniq | join "," -}}
{{- end }}
