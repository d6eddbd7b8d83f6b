# What annals needs to record a Nomad cluster without a management token:
#
#   nomad acl policy apply annals deploy/nomad-policy.hcl
#   nomad acl token create -name annals -policy annals
#   NOMAD_TOKEN=… annals serve --nomad prod=… --nomad-topic Job,Allocation,Deployment,Evaluation,Service,Node

# From Nomad 1.9.6, the stream of all namespaces is refused unless the token may read each of them.
namespace "*" {
  capabilities = ["list-jobs", "read-job"]
}

# The nodes, and the servers' version and region.
node {
  policy = "read"
}

# The scheduler's and autopilot's configuration.
operator {
  policy = "read"
}
