# A repository on a claim needs no bucket, but is lost together with that volume. docs/backups.md has the others.
apiVersion: dataprotection.kubeblocks.io/v1alpha1
kind: BackupRepo
metadata:
  name: local
  annotations:
    dataprotection.kubeblocks.io/is-default-repo: "true"
spec:
  storageProviderRef: pvc
  volumeCapacity: 20Gi
---
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: orders
spec:
  clusterDef: postgresql
  terminationPolicy: Delete
  backup:
    enabled: true
    cronExpression: "0 3 * * *"
    retentionPeriod: 14d
    pitrEnabled: true
    verifyCronExpression: "0 5 * * 0"
  componentSpecs:
    - name: postgresql
      replicas: 2
      resources:
        limits: {memory: 1Gi}
      volumeClaimTemplates:
        - name: data
          spec:
            resources:
              requests: {storage: 5Gi}
