# A store with no roles, and a client of it with no volume. Each writes to the store when its actions run.
apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata: {name: __SITE__-store, labels: {ballast.test/site: __SITE__}}
spec:
  runtime:
    containers:
      - name: store
        image: registry.lab/valkey:9.1.0
        command: [valkey-server, --dir, /data, --appendonly, "yes", --protected-mode, "no", --tcp-backlog, $(BACKLOG)]
        ports: [{name: tcp, containerPort: 6379}]
        volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data}]
  services: [{name: default, serviceName: tcp}]
  vars:
    - {name: BACKLOG, value: "50", expression: "{{ add .BACKLOG 1 }}"}
  lifecycleActions:
    postProvision:
      exec: {command: [valkey-cli, -e, rpush, story, store made]}
---
apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata: {name: __SITE__-client, labels: {ballast.test/site: __SITE__}}
spec:
  runtime:
    containers:
      - name: client
        image: registry.lab/valkey:9.1.0
        command: [sh, -c, 'valkey-cli -e -h "$STORE" rpush story "client started" && exec sleep infinity']
  vars:
    - name: STORE
      valueFrom: {serviceVarRef: {compDef: __SITE__-store, name: default, host: Required}}
  lifecycleActions:
    availableProbe:
      periodSeconds: 2
      exec: {command: [sh, -c, 'valkey-cli -e -h "$STORE" ping']}
    preTerminate:
      exec: {command: [sh, -c, 'valkey-cli -e -h "$STORE" rpush story "gone: $KB_CLUSTER_COMPONENT_DELETING_LIST"']}
---
apiVersion: apps.kubeblocks.io/v1
kind: ClusterDefinition
metadata: {name: __SITE__, labels: {ballast.test/site: __SITE__}}
spec:
  topologies:
    - name: pair
      components:
        - {name: store, compDef: __SITE__-store}
        - {name: client, compDef: __SITE__-client}
      orders:
        provision: [store, client]
        update: [store, client]
        terminate: [client, store]
---
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata: {name: db}
spec:
  clusterDef: __SITE__
  terminationPolicy: Delete
  componentSpecs:
    - name: client
    - name: store
      persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain}
      volumeClaimTemplates:
        - {name: data, spec: {resources: {requests: {storage: 1Gi}}}}
