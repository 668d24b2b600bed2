{{- range $part, $command := dict "worker" "worker" "trainer" "trainer" "api" "serve" }}
{{- $own := index $.Values $part }}
{{- if or (eq $part "worker") $own.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "streamrec.name" $ }}-{{ $part }}
  labels: {{- include "streamrec.labels" $ | nindent 4 }}
spec:
  {{- if eq $part "trainer" }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else if not (and (eq $part "worker") $.Values.keda.enabled) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- if and $own.gpu (ne $part "trainer") }}
  # An old pod goes first, since the cluster may have no spare GPU for a new one.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{- include "streamrec.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  template:
    metadata:
      labels: {{- include "streamrec.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $part }}
      annotations:
        checksum/settings: {{ include (print $.Template.BasePath "/settings.yaml") $ | sha256sum }}
    spec:
      serviceAccountName: {{ include "streamrec.name" $ }}
      # A worker takes at most 25 seconds to finish its batch and commit.
      terminationGracePeriodSeconds: 40
      {{- include "streamrec.podSecurity" $ | nindent 6 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      affinity: {{ toJson $own.affinity }}
      tolerations: {{ concat $own.tolerations (ternary (list (dict "key" "nvidia.com/gpu" "operator" "Exists")) (list) $own.gpu) | default (list) | toJson }}
      containers:
        - {{- include "streamrec.container" (dict "root" $ "command" $command "own" $own) | nindent 10 }}
            - {name: STREAMREC_CONFIG, value: /etc/streamrec/streamrec.toml}
            {{- with $.Values.kafka.sasl.existingSecret }}
            - name: STREAMREC_KAFKA__USERNAME
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username}}
            - name: STREAMREC_KAFKA__PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
            {{- end }}
            {{- if eq $part "api" }}
            - name: STREAMREC_API_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "api.existingSecret must name a Secret with the API's token" $own.existingSecret | quote }}
                  key: {{ quote $own.key }}
            {{- end }}
            - {name: STREAMREC_HTTP_HOST, value: 0.0.0.0}
            - {name: STREAMREC_{{ if eq $part "trainer" }}TRAINER__{{ end }}HTTP_PORT, value: "8080"}
            {{- if and $own.gpu (ne $part "trainer") (not $.Values.settings.backend) }}
            - {name: STREAMREC_BACKEND, value: tensorrt}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if eq $part "api" }}
          # So that it leaves the Service before it stops answering.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- end }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /etc/streamrec, readOnly: true}
            {{- if $.Values.kafka.tls.existingSecret }}
            - {name: tls, mountPath: /etc/streamrec-tls, readOnly: true}
            {{- end }}
            {{- if $.Values.modelStore.existingClaim }}
            - {name: models, mountPath: /models}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: settings, configMap: {name: {{ include "streamrec.name" $ }}}}
        {{- with $.Values.kafka.tls.existingSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $.Values.modelStore.existingClaim }}
        - {name: models, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
