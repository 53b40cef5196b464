# The benchmark's peer. Patroni's timings and replication mode are its defaults.
# The benchmark fills in the words that are between two pairs of underscores.
apiVersion: v1
kind: Service
metadata:
  name: __NAME__
  labels: {cluster-name: __NAME__}
spec:
  selector: {cluster-name: __NAME__, role: primary}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: __NAME__
  labels: {cluster-name: __NAME__}
spec:
  replicas: 3
  # This, and having no readiness probe, gives Patroni its quickest start.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {cluster-name: __NAME__}
  template:
    metadata:
      labels: {application: patroni, cluster-name: __NAME__}
    spec:
      serviceAccountName: patroni
      # As a container's first process, Patroni would fork a second one, and seem to need more memory.
      shareProcessNamespace: true
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {cluster-name: __NAME__}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: patroni
          image: __IMAGE__
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: PATRONI_CONFIGURATION
              value: |
                scope: __NAME__
                name: $(POD_NAME)
                kubernetes:
                  namespace: $(POD_NAMESPACE)
                  labels: {application: patroni}
                restapi:
                  listen: 0.0.0.0:8008
                  connect_address: $(POD_IP):8008
                bootstrap:
                  initdb: [data-checksums]
                  dcs:
                    postgresql:
                      use_pg_rewind: true
                      # What Ballast derives from the same memory limit and volume.
                      parameters: {max_connections: 200, shared_buffers: 128MB, max_wal_size: 256MB}
                postgresql:
                  listen: 0.0.0.0:5432
                  connect_address: $(POD_IP):5432
                  data_dir: /var/lib/postgresql/data
                  pgpass: /tmp/pgpass
                  basebackup: {checkpoint: fast}
                  pg_hba:
                    - local all all trust
                    - host all all all scram-sha-256
                    - host replication replicator all scram-sha-256
                  authentication:
                    superuser: {username: postgres, password: "__PASSWORD__"}
                    replication: {username: replicator, password: "__PASSWORD__"}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
