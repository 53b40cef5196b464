apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: pg
spec:
  terminationPolicy: Delete
  clusterDef: postgresql
  topology: replication
  componentSpecs:
    - name: postgresql
      serviceVersion: "18.4.0"
      replicas: 3
      resources:
        requests:
          cpu: 250m
        limits:
          memory: 512Mi
      volumeClaimTemplates:
        - name: data
          spec:
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 5Gi
