# It needs the add-on: kubectl apply -f addons/mongodb/
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: documents
spec:
  clusterDef: mongodb
  terminationPolicy: Delete
  componentSpecs:
    - name: mongodb
      replicas: 3
      resources:
        limits:
          memory: 1Gi
      volumeClaimTemplates:
        - name: data
          spec:
            resources:
              requests:
                storage: 5Gi
