# Valkey in cluster mode: shards that elect for themselves. Replication is asynchronous, so a failover may lose the last writes.
apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata:
  name: valkey
spec:
  serviceKind: Valkey
  runtime:
    securityContext: {runAsUser: 999, runAsGroup: 999}
    containers:
      - name: valkey
        command: [/scripts/start.sh]
        ports:
          - {name: valkey, containerPort: 6379}
          - {name: bus, containerPort: 16379}
        env:
          - name: POD_IP
            valueFrom: {fieldRef: {fieldPath: status.podIP}}
        volumeMounts:
          - {name: data, mountPath: /data}
          - {name: scripts, mountPath: /scripts}
          - {name: live, mountPath: /etc/valkey/live}
          - {name: startup, mountPath: /etc/valkey/startup}
  volumes:
    - name: data
  roles:
    - {name: primary, updatePriority: 2}
    - {name: replica, updatePriority: 1}
  systemAccounts:
    # The statement is an ACL rule, which is set with the password.
    - name: default
      initAccount: true
      statement: {update: "on"}
  scripts:
    - {name: scripts, template: valkey-scripts, namespace: ballast-system, volumeName: scripts}
  configs:
    - {name: live, template: valkey-live, namespace: ballast-system, volumeName: live}
    - {name: startup, template: valkey-startup, namespace: ballast-system, volumeName: startup, restartOnFileChange: true}
  vars:
    - name: MEMBERS
      valueFrom: {componentVarRef: {podFQDNs: Required}}
    - name: PRIMARY
      valueFrom: {componentVarRef: {podFQDNsForRole: {role: primary, option: Required}}}
    # Every shard's members.
    - name: SHARDS
      valueFrom:
        componentVarRef:
          compDef: valkey
          podFQDNs: Required
          multipleClusterObjectOption:
            strategy: combined
            combinedOption: {flattenFormat: {delimiter: " ", keyValueDelimiter: "="}}
    - name: MEMORY_BYTES
      valueFrom: {resourceVarRef: {memoryLimit: Required}}
    - name: PASSWORD
      valueFrom: {credentialVarRef: {name: default, password: Required}}
  lifecycleActions:
    roleProbe:
      periodSeconds: 1
      timeoutSeconds: 5
      exec: {command: [/scripts/act.sh, role]}
    availableProbe:
      periodSeconds: 3
      timeoutSeconds: 15
      exec: {command: [/scripts/act.sh, available]}
    postProvision:
      preCondition: RuntimeReady
      exec: {command: [/scripts/act.sh, provision]}
    # Each server has its own users.
    accountProvision:
      targetPodSelector: All
      exec: {command: [/scripts/act.sh, account]}
    memberJoin:
      exec: {command: [/scripts/act.sh, join]}
    memberLeave:
      targetPodSelector: Role
      matchingKey: primary
      exec: {command: [/scripts/act.sh, leave]}
    switchover:
      exec: {command: [/scripts/act.sh, switchover]}
    reconfigure:
      exec: {command: [/scripts/act.sh, reconfigure]}
---
apiVersion: apps.kubeblocks.io/v1
kind: ShardingDefinition
metadata:
  name: valkey
spec:
  template: {compDef: valkey}
  # Shards vote on each other's failovers.
  shardsLimit: {minShards: 3, maxShards: 64}
  systemAccounts:
    - {name: default, shared: true}
  lifecycleActions:
    postProvision:
      timeoutSeconds: 120
      exec: {command: [/scripts/act.sh, form]}
    shardAdd:
      timeoutSeconds: -1
      exec: {command: [/scripts/act.sh, add_shard]}
    shardRemove:
      timeoutSeconds: -1
      exec: {command: [/scripts/act.sh, remove_shard]}
---
apiVersion: apps.kubeblocks.io/v1
kind: ComponentVersion
metadata:
  name: valkey
spec:
  compatibilityRules:
    - {compDefs: [valkey], releases: ["9.0.3", "9.1.0"]}
  releases:
    - name: "9.0.3"
      serviceVersion: "9.0.3"
      images: {valkey: docker.io/valkey/valkey:9.0.3}
    - name: "9.1.0"
      serviceVersion: "9.1.0"
      images: {valkey: docker.io/valkey/valkey:9.1.0}
---
apiVersion: apps.kubeblocks.io/v1
kind: ClusterDefinition
metadata:
  name: valkey
spec:
  topologies:
    - name: cluster
      default: true
      shardings:
        - {name: shard, shardingDef: valkey}
