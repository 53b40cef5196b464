# MongoDB as a replica set. It elects for itself, and a write with w: majority survives a failover.
apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata:
  name: mongodb
spec:
  serviceKind: MongoDB
  replicasLimit: {minReplicas: 1, maxReplicas: 7}
  runtime:
    securityContext: {runAsUser: 999, runAsGroup: 999}
    containers:
      - name: mongodb
        command: [/scripts/start.sh]
        ports:
          - {name: mongodb, containerPort: 27017}
        env:
          - {name: HOME, value: /tmp}
        volumeMounts:
          - {name: data, mountPath: /data/mongodb}
          - {name: scripts, mountPath: /scripts}
          - {name: config, mountPath: /etc/mongodb}
  volumes:
    - name: data
  services:
    - {name: default, roleSelector: primary}
    - {name: readonly, serviceName: ro, roleSelector: secondary}
  roles:
    - {name: primary, updatePriority: 2, participatesInQuorum: true}
    - {name: secondary, updatePriority: 1, participatesInQuorum: true}
  systemAccounts:
    # A statement is the account's role.
    - name: root
      initAccount: true
      statement: {update: root}
    # What members know each other by. It is no user, and members read it only when they start.
    - {name: keyfile, initAccount: true}
    - name: monitor
      statement: {create: clusterMonitor}
  scripts:
    - {name: scripts, template: mongodb-scripts, namespace: ballast-system, volumeName: scripts}
  configs:
    - {name: config, template: mongodb-config, namespace: ballast-system, volumeName: config}
  vars:
    - name: SET_NAME
      valueFrom: {componentVarRef: {componentName: Required}}
    - name: MEMBERS
      valueFrom: {componentVarRef: {podFQDNs: Required}}
    - name: MEMORY_BYTES
      valueFrom: {resourceVarRef: {memoryLimit: Required}}
    - name: ROOT_PASSWORD
      valueFrom: {credentialVarRef: {name: root, password: Required}}
    - name: KEYFILE
      valueFrom: {credentialVarRef: {name: keyfile, password: Required}}
  lifecycleActions:
    roleProbe:
      periodSeconds: 1
      timeoutSeconds: 10
      exec: {command: [/scripts/role.sh]}
    postProvision:
      preCondition: RuntimeReady
      targetPodSelector: Any
      timeoutSeconds: 60
      exec: {command: [/scripts/act.sh, initiate]}
    accountProvision:
      exec: {command: [/scripts/act.sh, account]}
    memberJoin:
      targetPodSelector: Role
      matchingKey: primary
      timeoutSeconds: 60
      exec: {command: [/scripts/act.sh, join]}
    memberLeave:
      targetPodSelector: Role
      matchingKey: primary
      timeoutSeconds: 60
      exec: {command: [/scripts/act.sh, leave]}
    switchover:
      exec: {command: [/scripts/act.sh, switchover]}
---
apiVersion: apps.kubeblocks.io/v1
kind: ComponentVersion
metadata:
  name: mongodb
spec:
  compatibilityRules:
    - {compDefs: [mongodb], releases: ["8.0.23"]}
  releases:
    - name: "8.0.23"
      serviceVersion: "8.0.23"
      images: {mongodb: docker.io/library/mongo:8.0.23}
---
apiVersion: apps.kubeblocks.io/v1
kind: ClusterDefinition
metadata:
  name: mongodb
spec:
  topologies:
    - name: replicaset
      default: true
      components:
        - {name: mongodb, compDef: mongodb}
