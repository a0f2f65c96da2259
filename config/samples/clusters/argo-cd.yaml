# A cluster that Argo CD knows. `argocd cluster add` writes this Secret; add the labels that your sets select by.
apiVersion: v1
kind: Secret
metadata:
  name: cluster-east
  namespace: platform
  labels: {argocd.argoproj.io/secret-type: cluster, cni: cilium}
stringData:
  name: east
  server: https://east.example.org
  config: '{"bearerToken": "TOKEN", "tlsClientConfig": {"caData": "BASE64"}}'
