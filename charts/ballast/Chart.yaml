apiVersion: v2
name: ballast
description: A Kubernetes operator for databases that is never silently stuck
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
