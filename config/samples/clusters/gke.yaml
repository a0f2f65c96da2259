# A GKE cluster, with the key of a Google service account. That is not the daemon's identity, so it needs no flag.
#   kubectl create secret generic gke -n platform --from-file=kubeconfig --from-file=key.json
apiVersion: kubernetes.m.crossplane.io/v1alpha1
kind: ProviderConfig
metadata:
  name: gke
  namespace: platform
  labels: {cni: cilium}
spec:
  credentials:
    source: Secret
    secretRef: {namespace: platform, name: gke, key: kubeconfig}
  identity:
    type: GoogleApplicationCredentials
    source: Secret
    secretRef: {namespace: platform, name: gke, key: key.json}
