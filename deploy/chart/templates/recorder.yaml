{{- $role := printf "%s:%s" .Release.Namespace (include "annals.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "annals.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels: {{- include "annals.labels" . | nindent 4 }}
rules:
  {{- range $group, $resources := .Files.Get "files/kinds.yaml" | fromYaml }}
  {{- range $.Values.cluster.skipKinds }}
  {{- $resources = without $resources (trimSuffix (printf ".%s" $group) .) }}
  {{- end }}
  {{- with $resources }}
  - {apiGroups: [{{ $group | quote }}], resources: {{ toJson . }}, verbs: [list, watch]}
  {{- end }}
  {{- end }}
  {{- range .Values.cluster.extraKinds }}
  {{- $parts := splitList "." . }}
  - {apiGroups: [{{ rest $parts | join "." | quote }}], resources: [{{ first $parts | quote }}], verbs: [list, watch]}
  {{- end }}
  # Its uid tells this cluster from one that has replaced it.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels: {{- include "annals.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "annals.name" . }}, namespace: {{ .Release.Namespace | quote }}}
