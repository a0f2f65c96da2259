{{/* A hub has one Outfitter, so names do not depend on the release's. */}}
{{- define "outfitter.labels" -}}
app.kubernetes.io/name: outfitter
{{- end }}

{{- define "outfitter.metadata" -}}
name: outfitter
namespace: {{ .Release.Namespace }}
labels:
  {{- include "outfitter.labels" . | nindent 2 }}
{{- end }}

{{- define "outfitter.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: outfitter
    namespace: {{ .Release.Namespace }}
{{- end }}
