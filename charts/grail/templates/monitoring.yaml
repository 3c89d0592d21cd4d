{{- $own := .Values.monitoring }}
{{- if $own.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "grail.metadata" (list . "metrics") | nindent 2 }}
    {{- with $own.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "grail.releaseSelector" . | nindent 6 }}
  endpoints:
    # Otherwise the operator's label `service` would displace GRAIL's own.
    - {port: metrics, path: /metrics, interval: {{ $own.interval }}, honorLabels: true}
    - {port: vllm, path: /metrics, interval: {{ $own.interval }}}
{{- end }}

{{- if $own.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "grail.metadata" (list . "alerts") | nindent 2 }}
    {{- with $own.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `namespace=~".*"` (printf "namespace=%q" .Release.Namespace) | replace "runbook_url: docs/reference/monitoring.md" (print "runbook_url: " ($own.manualUrl | default "docs/reference/monitoring.md")) | nindent 2 }}
{{- end }}

{{- if $own.dashboards }}
{{- range $path, $content := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "grail.metadata" (list $ (print "dashboard-" (base $path | trimSuffix ".json"))) | nindent 2 }}
    grafana_dashboard: "1"
data:
  # The sidecar puts every chart's files in one folder.
  grail-{{ base $path }}: {{ toString $content | quote }}
{{- end }}
{{- end }}
