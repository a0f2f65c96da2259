# A cluster with a kubeconfig of its own. Cluster API writes both objects for the clusters that it creates.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: east
  namespace: platform
  labels: {cni: cilium}
---
apiVersion: v1
kind: Secret
metadata:
  name: east-kubeconfig
  namespace: platform
stringData:
  value: |
    current-context: east
    contexts: [{name: east, context: {cluster: east, user: east}}]
    clusters: [{name: east, cluster: {server: "https://east.example.org", certificate-authority-data: BASE64}}]
    users: [{name: east, user: {token: TOKEN}}]
