apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "outfitter.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "outfitter.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with .Values.clusterProfileProviders }}
      {{- /* The file is read at start, so a change must replace the Pods. */}}
      {{- $_ := set $annotations "outfitter.dev/providers" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: outfitter
      # Service links would be variables that start with OUTFITTER_, as flags do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "outfitter.labels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      volumes:
        # Git fetches into this.
        - name: temporary
          emptyDir:
            sizeLimit: {{ .Values.temporaryVolume.sizeLimit }}
        {{- if .Values.clusterProfileProviders }}
        - name: providers
          configMap:
            name: outfitter
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: outfitter
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default (print .Chart.AppVersion (ternary "-kcl" "" .Values.compositions.enabled)) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --resource-sets={{ .Values.resourceSets }}
            - --objects={{ .Values.objects | toString | replace "true" "on" | replace "false" "off" }}
            - --leader-elect
            {{- if .Values.compositions.enabled }}
            - --enable-compositions
            {{- with .Values.compositions.functionNamespace }}
            - {{ printf "--function-namespace=%v" . | quote }}
            {{- end }}
            {{- range .Values.compositions.kclSources }}
            - {{ printf "--kcl-allow-source=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.sources.allow }}
            - {{ printf "--allow-source=%s" . | quote }}
            {{- end }}
            {{- range .Values.sources.allowPlain }}
            - {{ printf "--allow-plain-source=%s" . | quote }}
            {{- end }}
            {{- range .Values.fleetNamespaces }}
            - {{ printf "--fleet-namespace=%v" . | quote }}
            {{- end }}
            {{- with .Values.defaultServiceAccount }}
            - {{ printf "--default-service-account=%v" . | quote }}
            {{- end }}
            {{- range .Values.identityNamespaces }}
            - {{ printf "--identity-namespace=%v" . | quote }}
            {{- end }}
            {{- if .Values.clusterProfileProviders }}
            - --clusterprofile-provider-file=/etc/outfitter/providers/providers.json
            {{- end }}
            {{- with .Values.prometheus.url }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- with .Values.prometheus.tokenFile }}
            - {{ printf "--prometheus-token-file=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- range $field := list "env" "resources" }}
          {{- with get $.Values $field }}
          {{- toYaml (dict $field .) | nindent 10 }}
          {{- end }}
          {{- end }}
          volumeMounts:
            - name: temporary
              mountPath: /tmp
            {{- if .Values.clusterProfileProviders }}
            - name: providers
              mountPath: /etc/outfitter/providers
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "outfitter.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "outfitter.labels" . | nindent 6 }}
