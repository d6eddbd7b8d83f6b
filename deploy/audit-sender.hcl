# What the API server of the cluster prod needs to send its audit events to annals. It can read none of them.
#
#   annals acl policy apply audit-sender deploy/audit-sender.hcl
#   annals acl token create --name prod-apiserver --policy audit-sender

audit "prod" {
  capabilities = ["send"]
}
