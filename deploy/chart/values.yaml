# No image is published: docs/guides/helm.md builds one. Without a database below, it must contain Postgres.
image:
  repository: annals
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The cluster that annals runs in.
cluster:
  # The name of its source in the log.
  name: kubernetes
  # Further kinds to record, as plural.group, such as certificates.cert-manager.io or persistentvolumes.
  extraKinds: []
  # Default kinds to leave out, such as configmaps, whose data is stored as it is.
  skipKinds: []

# With a database of your own, there are several servers and no volume.
database:
  url: ""
  # Or a Secret with the key `url`, and perhaps `sql-url`.
  existingSecret: ""
  # A login without rights, as which `annals sql` runs. Without it, SQL is off on your own database.
  sqlUrl: ""

# The default is 3 with a database of your own. Without one, there is one server.
replicas: null

# The volume of the private Postgres.
persistence:
  size: 20Gi
  # The default is the cluster's.
  storageClass: ""

# The chart makes the master key and the first token once, and keeps them in a Secret. A tool that only renders the
# chart, as Argo CD does, would make new ones each time. So give it a Secret with the keys `master-key` and `token`.
keys:
  existingSecret: ""

tls:
  enabled: false
  # A Secret of the type kubernetes.io/tls. Without it, the chart makes an authority and a certificate for ten years.
  existingSecret: ""
  # Further names and addresses for the certificate that the chart makes.
  hosts: []
  addresses: []

# Puts the files for the API server's audit webhook into a ConfigMap. It needs TLS.
audit:
  enabled: false
  # Where the API server reaches annals, such as https://10.96.0.50:4650. It rarely resolves the names of Services.
  url: ""

# Lets runs act on the cluster, in these namespaces only, under a ServiceAccount of their own. They must exist.
actions:
  namespaces: []
  # Further RBAC rules in each, for the kinds that KubeOps and WaitV2 are to reach.
  extraRules: []

service:
  type: ClusterIP
  port: 4650
  # A fixed address, as the audit webhook needs.
  clusterIP: ""
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  # The Secret with the certificate for that host.
  tlsSecret: ""
  annotations: {}

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Further flags of `annals serve`, such as --retain=30d, and further variables.
extraArgs: []
extraEnv: []

resources:
  requests:
    cpu: 250m
    memory: 1Gi

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
