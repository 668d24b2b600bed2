{{- $store := .Values.modelStore }}
{{- if eq (empty $store.url) (empty $store.existingClaim) }}
{{- fail "set either modelStore.url or modelStore.existingClaim: a pod-local model store would hide each model from the other pods" }}
{{- end }}
{{- if and $store.url (or (not (contains "://" $store.url)) (regexMatch "(?i)(^|::)(file|local|memory)://" $store.url)) }}
{{- fail "modelStore.url is pod-local: use a shared store such as s3://, or modelStore.existingClaim" }}
{{- end }}
{{- range $name := list "database_url" "database_url_file" "model_store" "model_store_file" "allow_sqlite" }}
{{- $variable := printf "STREAMREC_%s" (upper $name) | quote }}
{{- if or (hasKey $.Values.settings $name) (contains $variable (toJson $.Values.env)) }}
{{- fail (printf "%s is set through database and modelStore, so that SQLite and pod-local stores are refused" $name) }}
{{- end }}
{{- end }}

{{- $kafka := dict }}
{{- if .Values.kafka.tls.existingSecret }}
{{- $_ := set $kafka "ca_file" "/etc/streamrec-tls/ca.crt" }}
{{- if .Values.kafka.tls.mutual }}
{{- $kafka = merge $kafka (dict "certificate_file" "/etc/streamrec-tls/tls.crt" "key_file" "/etc/streamrec-tls/tls.key") }}
{{- end }}
{{- end }}
{{- with .Values.kafka.sasl.mechanism }}
{{- $_ := set $kafka "sasl_mechanism" . }}
{{- end }}
{{- $own := dict
  "brokers" (required "kafka.brokers is required" .Values.kafka.brokers)
  "namespace" .Values.kafka.namespace
  "model_store" ($store.url | default "/models")
  "create_tables" false
  "kafka" $kafka }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamrec.name" . }}
  labels: {{- include "streamrec.labels" . | nindent 4 }}
data:
  streamrec.toml: |
    {{- mergeOverwrite (deepCopy .Values.settings) $own | toToml | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "streamrec.name" . }}
  labels: {{- include "streamrec.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
