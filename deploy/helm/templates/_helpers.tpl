{{- define "scopewire.labels" -}}
app.kubernetes.io/name: scopewire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scopewire.natsLabels" -}}
app.kubernetes.io/name: scopewire-nats
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scopewire.doorkeeperLabels" -}}
app.kubernetes.io/name: scopewire-doorkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scopewire.natsURLs" -}}
{{- $urls := .Values.nats.urls }}
{{- if .Values.nats.enabled }}
  {{- $urls = list }}
  {{- range until (int .Values.nats.replicas) }}
    {{- $urls = append $urls (printf "nats://%s-nats-%d.%s-nats:4222" $.Release.Name (add1 .) $.Release.Name) }}
  {{- end }}
{{- end }}
{{- join "," $urls }}
{{- end }}

{{- define "scopewire.podSecurity" -}}
automountServiceAccountToken: false
# Service links would set SCOPEWIRE_* variables, which are read as flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "scopewire.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* These two take the labels of some pods. */}}
{{- define "scopewire.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- . | nindent 8 }}
{{- end }}

{{- define "scopewire.oneAtATime" -}}
maxUnavailable: 1
unhealthyPodEvictionPolicy: AlwaysAllow
selector:
  matchLabels: {{- . | nindent 4 }}
{{- end }}
