{{- $isGiven := not (kindIs "invalid" .Values.replicas) }}
{{- if include "annals.databaseSecret" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "annals.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ ternary .Values.replicas 3 $isGiven }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
{{- else }}
{{- if and $isGiven (gt (int .Values.replicas) 1) }}
{{- fail "several servers need a database: give database.url or database.existingSecret" }}
{{- end }}
{{- if .Values.database.sqlUrl }}
{{- fail "database.sqlUrl needs database.url: the private Postgres has a login for SQL already" }}
{{- end }}
# A StatefulSet never runs two Pods on the volume, and its claim outlives the release.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "annals.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ ternary .Values.replicas 1 $isGiven }}
  serviceName: {{ include "annals.name" . }}
  # Otherwise an upgrade would not replace a Pod that fails.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
{{- end }}
  selector:
    matchLabels: {{- include "annals.selector" . | nindent 6 }}
  template: {{- include "annals.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "annals.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  # While the database is away no server is ready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "annals.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "annals.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  selector: {{- include "annals.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api, appProtocol: {{ include "annals.scheme" . }}}
