{{- define "streamrec.name" -}}
{{ ternary .Release.Name (printf "%s-streamrec" .Release.Name) (contains "streamrec" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "streamrec.selector" -}}
app.kubernetes.io/name: streamrec
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "streamrec.labels" -}}
{{ include "streamrec.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The processes that run. Each answers on port 8080. */}}
{{- define "streamrec.servers" -}}
worker{{ if .Values.api.enabled }} api{{ end }}{{ if .Values.trainer.enabled }} trainer{{ end }}
{{- end }}

{{/* KEDA runs in another namespace, where a Service's short name does not resolve. */}}
{{- define "streamrec.kedaBrokers" -}}
{{- $addresses := list }}
{{- range splitList "," .Values.kafka.brokers }}
{{- $qualified := printf "${1}.%s.svc:" $.Release.Namespace }}
{{- $addresses = append $addresses (regexReplaceAll "^([A-Za-z0-9-]+):" (trim .) $qualified) }}
{{- end }}
{{- .Values.keda.brokers | default (join "," $addresses) }}
{{- end }}

{{- define "streamrec.podSecurity" -}}
automountServiceAccountToken: false
{{/* A Service named streamrec-api would otherwise set variables that look like our settings. */ -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the root, the command and the process's own values. */}}
{{- define "streamrec.container" -}}
{{- $values := .root.Values -}}
name: {{ .command }}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}{{ if .own.gpu }}-gpu{{ end }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
command: [streamrec]
args: [{{ .command }}]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ merge (deepCopy .own.resources) (ternary (dict "limits" (dict "nvidia.com/gpu" 1)) (dict) (eq .own.gpu true)) | toJson }}
envFrom: {{ toJson $values.envFrom }}
env:
  - {name: HOME, value: /tmp}
  - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
  - {name: STREAMREC_HOME, value: /tmp/streamrec}
  - {name: STREAMREC_ALLOW_SQLITE, value: "false"}
  - name: STREAMREC_DATABASE_URL
    valueFrom:
      secretKeyRef:
        name: {{ required "database.existingSecret must name a Secret with a PostgreSQL URL" $values.database.existingSecret | quote }}
        key: {{ $values.database.key | quote }}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
