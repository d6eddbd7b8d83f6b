# Turns on everything that the chart has.
image: {repository: example.invalid/annals, tag: "1", pullPolicy: Never, pullSecrets: [registry]}
cluster: {name: prod, extraKinds: [persistentvolumes, storageclasses.storage.k8s.io], skipKinds: [configmaps]}
database: {url: "postgres://annals:word@db.invalid/annals", sqlUrl: "postgres://reader:word@db.invalid/annals"}
replicas: 2
tls: {enabled: true, hosts: [annals.example.com], addresses: [192.0.2.1]}
audit: {enabled: true}
actions:
  namespaces: [shop]
  extraRules: [{apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}]
service: {type: NodePort, port: 443, clusterIP: 127.96.0.50, annotations: {team: ops}}
ingress: {enabled: true, host: annals.example.com, className: nginx, tlsSecret: public, annotations: {team: ops}}
serviceMonitor: {enabled: true, interval: 15s, labels: {release: prometheus}}
extraArgs: [--retain=30d]
extraEnv: [{name: ANNALS_LOG_LEVEL, value: debug}]
resources: {limits: {memory: 1Gi}}
podAnnotations: {team: ops}
podLabels: {team: ops}
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: disk, operator: Exists}]}}
priorityClassName: system-cluster-critical
