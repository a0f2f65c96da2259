# The management cluster itself, reached as the daemon. Run the daemon with --identity-namespace platform.
apiVersion: kubernetes.m.crossplane.io/v1alpha1
kind: ProviderConfig
metadata:
  name: hub
  namespace: platform
  labels: {role: hub}
spec:
  credentials: {source: InjectedIdentity}
