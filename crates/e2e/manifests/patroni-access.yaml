# What Patroni needs to keep its state in Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: patroni
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: patroni
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete, deletecollection, get, list, patch, update, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, update, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: patroni
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: patroni}
subjects:
  - {kind: ServiceAccount, name: patroni}
