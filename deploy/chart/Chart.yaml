apiVersion: v2
name: annals
description: The flight recorder of a cluster, on Postgres
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [audit, events, history, postgres]
