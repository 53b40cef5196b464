# It needs the add-on: kubectl apply -f addons/valkey/
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: sessions
spec:
  clusterDef: valkey
  terminationPolicy: Delete
  shardings:
    - name: shard
      shards: 3
      template:
        replicas: 2
        resources:
          limits:
            memory: 512Mi
        volumeClaimTemplates:
          - name: data
            spec:
              resources:
                requests:
                  storage: 2Gi
