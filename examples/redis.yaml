apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: cache
spec:
  terminationPolicy: Delete
  clusterDef: redis
  topology: replication
  componentSpecs:
    - name: redis
      serviceVersion: "7.2.7"
      replicas: 2
      resources:
        requests: {cpu: 100m}
        limits: {memory: 512Mi}
      volumeClaimTemplates:
        - name: data
          spec:
            resources:
              requests: {storage: 5Gi}
    # Leave this out, and Ballast picks the primary itself.
    - name: redis-sentinel
      replicas: 3
      resources:
        requests: {cpu: 50m}
        limits: {memory: 128Mi}
      volumeClaimTemplates:
        - name: data
          spec:
            resources:
              requests: {storage: 1Gi}
