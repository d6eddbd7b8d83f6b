# What the API server should tell annals: who wrote what. Give it as --audit-policy-file.
# The first rule that matches a request decides.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # A shell in a container can change anything. Over a WebSocket, its verb is get.
  - level: Metadata
    resources:
      - {group: "", resources: [pods/exec, pods/attach, pods/portforward]}

  - level: None
    verbs: [get, list, watch]
  - level: None
    nonResourceURLs: ["*"]

  # Heartbeats, reports, and questions that are sent as writes.
  - level: None
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: "", resources: [events]}
      - {group: events.k8s.io}
      - {group: authorization.k8s.io}
      - {group: authentication.k8s.io, resources: [selfsubjectreviews]}

  # A group must be named. Add those of your custom resources.
  - level: None
    resources:
      - {group: "", resources: ["*/status"]}
      - {group: apps, resources: ["*/status"]}
      - {group: batch, resources: ["*/status"]}
      - {group: autoscaling, resources: ["*/status"]}
      - {group: policy, resources: ["*/status"]}
      - {group: networking.k8s.io, resources: ["*/status"]}
      - {group: storage.k8s.io, resources: ["*/status"]}
      - {group: resource.k8s.io, resources: ["*/status"]}
      - {group: certificates.k8s.io, resources: ["*/status"]}
      - {group: apiextensions.k8s.io, resources: ["*/status"]}
      - {group: apiregistration.k8s.io, resources: ["*/status"]}
      - {group: admissionregistration.k8s.io, resources: ["*/status"]}
      - {group: flowcontrol.apiserver.k8s.io, resources: ["*/status"]}

  # annals would redact their values, but those need not leave the API server at all.
  - level: Metadata
    resources:
      - {group: "", resources: [secrets, serviceaccounts/token]}
      - {group: authentication.k8s.io, resources: [tokenreviews]}

  # The response names the version that was written, so the match is exact. Do not leave controllers out: their writes
  # and deletions keep a person from being named for them. To save space, give them the level Metadata.
  - level: RequestResponse
    verbs: [create, update, patch, delete, deletecollection]
