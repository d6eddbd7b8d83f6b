# The least that `annals serve --kubernetes` needs to record the default kinds.
# Give each further kind a rule with list and watch. To record only some namespaces, bind the role in each
# with a RoleBinding, in place of the ClusterRoleBinding.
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
    resources: [events, pods, nodes, services, serviceaccounts, namespaces, persistentvolumeclaims, resourcequotas, limitranges]
    verbs: [list, watch]
  # annals stores their data as it is. Without this rule it records the rest, and warns.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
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
