{{- with .Values.clusterProfileProviders }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outfitter.metadata" $ | nindent 2 }}
data:
  providers.json: {{ toJson (dict "providers" .) | quote }}
{{- end }}
