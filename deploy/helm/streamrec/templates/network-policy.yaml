{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamrec.name" $ }}
  labels: {{- include "streamrec.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "streamrec.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- with .from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 8080}]
  {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
