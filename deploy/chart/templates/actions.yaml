{{- if .Values.actions.namespaces }}
{{- $account := printf "%s-actions" (include "annals.name" .) }}
{{- $role := printf "%s:%s" .Release.Namespace $account }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "annals.metadata" (list . "-actions") | nindent 2 }}
---
# A Pod is given tokens only for its own account, which may write nothing.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "annals.metadata" (list . "-actions") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $account }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "annals.metadata" (list . "-actions") | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: actions
    clusters:
      - name: own
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: actions
        user: {tokenFile: /etc/annals/actions/token}
    contexts:
      - name: actions
        context: {cluster: own, user: actions}
{{- range .Values.actions.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
  labels: {{- include "annals.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log, secrets, configmaps, persistentvolumeclaims, namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  {{- with $.Values.actions.extraRules }}{{ toYaml . | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
  labels: {{- include "annals.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
