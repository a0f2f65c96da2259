# An addon that is kept in place on every Cluster with the label echo=enabled. A change goes to those with
# ring=canary first, and is rolled back if one of them does not become healthy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: echo
data:
  manifests.yaml: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: echo
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: echo
      namespace: echo
    data:
      greeting: Hello from ${cluster.metadata.name}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: echo
      namespace: echo
    spec:
      replicas: 1
      selector:
        matchLabels: {app: echo}
      template:
        metadata:
          labels: {app: echo}
        spec:
          containers:
            - name: echo
              image: example.org/echo:1.0
              envFrom:
                - configMapRef: {name: echo}
---
apiVersion: outfitter.dev/v1alpha1
kind: AddonSet
metadata:
  name: echo
spec:
  clusterSelector:
    matchLabels: {echo: enabled}
  resources:
    - {kind: ConfigMap, name: echo, template: true}
  strategy: Enforce
  prune: true
  ignore:
    - {kind: Deployment, paths: [/spec/replicas]}
  health:
    timeout: 5m
  rollout:
    stages:
      - name: canary
        selector:
          matchLabels: {ring: canary}
    onFailure: Rollback
