# Where the API server sends its audit events. Give it as --audit-webhook-config-file.
apiVersion: v1
kind: Config
current-context: annals
clusters:
  - name: annals
    cluster:
      # prod is the cluster's source. It must be HTTPS: over plain HTTP, the API server does not send its token.
      server: https://annals.example.com:4650/v1/sources/prod/audit
      certificate-authority: /etc/kubernetes/annals/ca.pem
users:
  - name: annals
    user:
      # The SecretID of a token with the policy in audit-sender.hcl.
      token: SECRET_ID
contexts:
  - name: annals
    context: {cluster: annals, user: annals}
