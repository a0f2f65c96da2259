# An AKS cluster, reached with the daemon's workload identity, which gives it AZURE_CLIENT_ID and its kin.
# Run the daemon with --identity-namespace platform. The image needs no `kubelogin`.
apiVersion: v1
kind: Secret
metadata:
  name: aks
  namespace: platform
  labels: {sigs.k8s.io/multicluster-runtime-kubeconfig: "true", cni: cilium}
stringData:
  kubeconfig: |
    current-context: aks
    contexts: [{name: aks, context: {cluster: aks, user: aks}}]
    clusters: [{name: aks, cluster: {server: "https://aks.example.org", certificate-authority-data: BASE64}}]
    users:
      - name: aks
        user:
          exec:
            apiVersion: client.authentication.k8s.io/v1beta1
            command: kubelogin
            args: [get-token, --login, workloadidentity, --server-id, 6dae42f8-4368-4678-94ff-3960e28e3630]
