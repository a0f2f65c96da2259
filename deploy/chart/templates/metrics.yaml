apiVersion: v1
kind: Service
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "outfitter.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
