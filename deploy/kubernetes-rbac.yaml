# The least that `annals serve --kubernetes` needs to record the default kinds.
# Give each further kind a rule with list and watch.
apiVersion: v1
kind: Namespace
metadata:
  name: annals
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: annals
  namespace: annals
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: annals-recorder
rules:
  - apiGroups: [""]
    resources: [events, pods, nodes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Its uid tells this cluster from one that has replaced it.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: annals-recorder
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: annals-recorder
subjects:
  - kind: ServiceAccount
    name: annals
    namespace: annals
