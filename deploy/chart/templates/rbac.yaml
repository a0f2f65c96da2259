apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{ .Files.Get "files/role.yaml" | trim }}
---
# What Objects and compositions may read and write on this cluster beyond that. Label a ClusterRole to add to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outfitter-objects
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        outfitter.dev/aggregate-to-objects: "true"
{{- range list "outfitter" "outfitter-objects" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ . }}
{{ include "outfitter.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: outfitter
{{ include "outfitter.subjects" . }}
