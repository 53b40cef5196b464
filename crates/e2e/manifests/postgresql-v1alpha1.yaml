apiVersion: apps.kubeblocks.io/v1alpha1
kind: Cluster
metadata:
  name: old
spec:
  clusterDefinitionRef: postgresql
  clusterVersionRef: postgresql-14.8.0
  terminationPolicy: Halt
  affinity:
    podAntiAffinity: Required
    topologyKeys: [kubernetes.io/hostname]
    tenancy: SharedNode
  tolerations: []
  componentSpecs:
    - name: postgresql
      componentDefRef: postgresql
      enabledLogs: [running]
      switchPolicy: { type: Noop }
      replicas: 1
      resources:
        limits: { memory: 0.5Gi }
      volumeClaimTemplates:
        - name: data
          spec:
            resources:
              requests: { storage: 2Gi }
