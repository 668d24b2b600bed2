{{- if .Values.keda.enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "streamrec.name" . }}-worker
  labels: {{- include "streamrec.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ include "streamrec.name" . }}-worker}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    # Without a topic, the lag is that of all the group's topics.
    - type: kafka
      metadata:
        bootstrapServers: {{ include "streamrec.kedaBrokers" . | quote }}
        consumerGroup: "{{ .Values.kafka.namespace }}.worker"
        lagThreshold: {{ int .Values.keda.lagThreshold | quote }}
        offsetResetPolicy: earliest
      {{- with .Values.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
