{{/* The Pod of a server, with or without a private Postgres. */}}
{{- define "annals.pod" -}}
{{- $database := include "annals.databaseSecret" . -}}
metadata:
  labels:
    {{- include "annals.labels" . | nindent 4 }}
    {{- with .Values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    # A server reads these only as it starts.
    checksum/settings: {{ list .Values.database .Values.tls .Values.service.clusterIP | toJson | sha256sum }}
    {{- with .Values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  serviceAccountName: {{ include "annals.name" . }}
  # Their variables would start with ANNALS_.
  enableServiceLinks: false
  # The private Postgres writes a checkpoint as it stops.
  terminationGracePeriodSeconds: 60
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    # Postgres refuses a directory that its group can write.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  containers:
    - name: annals
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - serve
        - --listen=0.0.0.0:4650
        - --log-format=json
        - --acl
        - --bootstrap-token-file=/etc/annals/keys/token
        - --master-key-file=/etc/annals/keys/master-key
        - --allow-host={{ include "annals.hosts" . }}
        - --kubernetes={{ .Values.cluster.name }}=in-cluster
        {{- range .Values.cluster.extraKinds }}
        - --kubernetes-kind={{ . }}
        {{- end }}
        {{- range .Values.cluster.skipKinds }}
        - --kubernetes-kind=-{{ . }}
        {{- end }}
        {{- if not $database }}
        - --data-dir=/var/lib/annals/data
        {{- end }}
        {{- if .Values.tls.enabled }}
        - --tls-cert=/etc/annals/tls/tls.crt
        - --tls-key=/etc/annals/tls/tls.key
        {{- end }}
        {{- with .Values.actions.namespaces }}
        - --act-on={{ $.Values.cluster.name }}=/etc/annals/actions/kubeconfig
        - --act-in={{ join "," . }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ . | quote }}
        {{- end }}
      {{- if or $database .Values.extraEnv }}
      env:
        {{- if $database }}
        - name: ANNALS_DATABASE_URL
          valueFrom:
            secretKeyRef: {name: {{ $database | quote }}, key: url}
        - name: ANNALS_SQL_DATABASE_URL
          valueFrom:
            secretKeyRef: {name: {{ $database | quote }}, key: sql-url, optional: true}
        {{- end }}
        {{- with .Values.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
      ports:
        - {name: api, containerPort: 4650}
      # Postgres may have ten minutes of recovery to do before the server listens.
      startupProbe:
        tcpSocket: {port: api}
        periodSeconds: 2
        failureThreshold: 450
      readinessProbe:
        httpGet: {path: /v1/health, port: api, scheme: {{ include "annals.scheme" . | upper }}}
        periodSeconds: 5
        timeoutSeconds: 5
      # A restart would not bring a database back, and would lose what the recorder has buffered.
      livenessProbe:
        tcpSocket: {port: api}
        failureThreshold: 6
      resources: {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: keys, mountPath: /etc/annals/keys, readOnly: true}
        {{- if not $database }}
        - {name: data, mountPath: /var/lib/annals}
        {{- end }}
        {{- if .Values.tls.enabled }}
        - {name: tls, mountPath: /etc/annals/tls, readOnly: true}
        {{- end }}
        {{- if .Values.actions.namespaces }}
        - {name: actions, mountPath: /etc/annals/actions, readOnly: true}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - name: keys
      secret: {secretName: {{ include "annals.keysSecret" . | quote }}, defaultMode: 0440}
    {{- if .Values.tls.enabled }}
    - name: tls
      secret: {secretName: {{ include "annals.tlsSecret" . | quote }}, defaultMode: 0440}
    {{- end }}
    {{- if .Values.actions.namespaces }}
    - name: actions
      projected:
        defaultMode: 0440
        sources:
          - configMap: {name: {{ include "annals.name" . }}-actions}
          - secret:
              name: {{ include "annals.name" . }}-actions
              items: [{key: token, path: token}]
    {{- end }}
  {{- if $database }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "annals.selector" . | nindent 10 }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}
