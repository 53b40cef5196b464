apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: rc
spec:
  terminationPolicy: Delete
  clusterDef: redis
  topology: cluster
  shardings:
    - name: shard
      shards: 3
      template:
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
