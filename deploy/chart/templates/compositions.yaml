{{- if .Values.compositions.enabled }}
{{- /* Not in crds/, which no value can switch off. They stay when the release goes, since the claims would go with them. */}}
{{- range .Files.Get "files/composition-crds.yaml" | splitList "\n---\n" | rest }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{ .Files.Get "files/composition-role.yaml" | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: outfitter-compositions
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: outfitter-compositions
{{ include "outfitter.subjects" . }}
{{- with .Values.compositions.functionNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outfitter-functions
  namespace: {{ toString . | quote }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outfitter-functions
  namespace: {{ toString . | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: outfitter-functions
{{ include "outfitter.subjects" $ }}
{{- end }}
{{- end }}
