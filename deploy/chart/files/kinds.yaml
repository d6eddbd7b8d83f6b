# The kinds that annals records by default, by API group.
"": [events, pods, nodes, services, serviceaccounts, namespaces, persistentvolumeclaims, resourcequotas, limitranges, configmaps]
apps: [deployments, statefulsets, daemonsets, replicasets]
batch: [jobs, cronjobs]
autoscaling: [horizontalpodautoscalers]
discovery.k8s.io: [endpointslices]
networking.k8s.io: [ingresses, networkpolicies]
rbac.authorization.k8s.io: [roles, rolebindings, clusterroles, clusterrolebindings]
apiextensions.k8s.io: [customresourcedefinitions]
