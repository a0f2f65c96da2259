# One ConfigMap, kept in the cluster whose kubeconfig is in the Secret cedar-kubeconfig.
apiVersion: kubernetes.m.crossplane.io/v1alpha1
kind: ProviderConfig
metadata:
  name: cedar
  namespace: default
spec:
  credentials:
    source: Secret
    secretRef: {namespace: default, name: cedar-kubeconfig, key: value}
---
apiVersion: kubernetes.m.crossplane.io/v1alpha1
kind: Object
metadata:
  name: motd
  namespace: default
spec:
  providerConfigRef: {kind: ProviderConfig, name: cedar}
  # Put the target back at once if someone edits or deletes it.
  watch: true
  forProvider:
    manifest:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        namespace: kube-public
      data:
        message: This cluster is outfitted from the hub.
