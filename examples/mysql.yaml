apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: my
spec:
  terminationPolicy: Delete
  clusterDef: mysql
  topology: semisync
  componentSpecs:
    - name: mysql
      serviceVersion: "8.4.10"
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
