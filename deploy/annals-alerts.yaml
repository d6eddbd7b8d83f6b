# Alerts for a cluster that annals records. See what they would have said with `annals alert test -f annals-alerts.yaml`,
# and then apply them. A Sink with the query topic=Alert delivers them.
apiVersion: annals/v1
kind: Alert
metadata: {name: crash-loop}
spec:
  summary: a workload keeps crashing
  watch: problems
  kinds: [crash, oom_kill]
  count: 3
  # A kubelet waits up to 5 minutes between restarts.
  within: 10m
  labels: {severity: critical}
---
apiVersion: annals/v1
kind: Alert
metadata: {name: cluster-admin-binding}
spec:
  summary: a binding to cluster-admin was created or changed
  watch: changes
  query: topic=ClusterRoleBinding&topic=RoleBinding&type=create&type=update&filter=Payload.roleRef.name == "cluster-admin"
  within: 1h
  labels: {severity: warning}
---
apiVersion: annals/v1
kind: Alert
metadata: {name: recording-stopped}
spec:
  summary: a cluster is not being recorded
  watch: sources
  within: 2m
  labels: {severity: warning}
