# A cluster of a cluster manager, which writes this object and its status.
# Run the daemon with --identity-namespace platform, and with a provider file that has a provider of that name.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata:
  name: east
  namespace: platform
  labels: {cni: cilium}
spec:
  clusterManager: {name: example}
status:
  accessProviders:
    - name: secretreader
      cluster: {server: "https://east.example.org", certificate-authority-data: BASE64}
