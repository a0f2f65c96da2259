# An EKS cluster, with the kubeconfig that `aws eks update-kubeconfig` writes. The image needs no `aws`.
# Run the daemon with --identity-namespace platform, and give its service account a role in AWS.
apiVersion: v1
kind: Secret
metadata:
  name: eks
  namespace: platform
  labels: {sigs.k8s.io/multicluster-runtime-kubeconfig: "true", cni: cilium}
stringData:
  kubeconfig: |
    current-context: eks
    contexts: [{name: eks, context: {cluster: eks, user: eks}}]
    clusters: [{name: eks, cluster: {server: "https://eks.example.org", certificate-authority-data: BASE64}}]
    users:
      - name: eks
        user:
          exec:
            apiVersion: client.authentication.k8s.io/v1beta1
            command: aws
            args: [--region, eu-west-1, eks, get-token, --cluster-name, east, --output, json]
