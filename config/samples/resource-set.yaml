# A small addon, node-greeter, for every Cluster of this namespace with the label greeter=enabled.
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-greeter
data:
  node-greeter.yaml: |
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: node-greeter
      namespace: greeter-system
    spec:
      selector:
        matchLabels: {app: node-greeter}
      template:
        metadata:
          labels: {app: node-greeter}
        spec:
          serviceAccountName: node-greeter
          containers:
            - name: greeter
              image: busybox:1.37
              command: [sh, -c, 'echo "$GREETING"; sleep infinity']
              env:
                - {name: GREETING, value: Hello from Outfitter}
    ---
    apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: node-greeter
      namespace: greeter-system
    ---
    # The order does not matter: Namespaces and CRDs always go first.
    apiVersion: v1
    kind: Namespace
    metadata:
      name: greeter-system
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: node-greeter
spec:
  clusterSelector:
    matchLabels: {greeter: enabled}
  strategy: Reconcile
  resources:
    - {kind: ConfigMap, name: node-greeter}
