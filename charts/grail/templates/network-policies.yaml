{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $components := include "grail.components" . | fromYaml }}
{{- $servers := include "grail.servers" . | fromYaml }}
{{- range $component, $needs := $components }}
{{- $callers := list }}
{{- range $other, $its := $components }}
{{- if has $component $its.calls }}{{ $callers = append $callers $other }}{{ end }}
{{- end }}
{{- range $role, $model := $servers }}
{{- if and (eq $component "coordinator") (include "grail.isPinned" $model) }}{{ $callers = append $callers (print "vllm-" $role) }}{{ end }}
{{- end }}
---
{{ include "grail.networkPolicy" (list $ $component) }}
  ingress:
    {{- if $callers }}
    - from: {{ prepend $policy.clients (include "grail.peer" (list $ $callers) | fromJson) | toJson }}
      ports: [{port: 7450}]
    {{- end }}
    {{- with $policy.prometheus }}
    - from: {{ toJson . }}
      ports:
        - port: 7460
        {{- if and (eq $component "action") (include "grail.actionHoldsVllm" $) }}
        - port: 8000
        {{- end }}
    {{- end }}
  egress:
    {{- include "grail.commonEgress" (list $ $needs.hub) | nindent 4 }}
    {{- with $needs.calls }}
    - to: [{{ include "grail.peer" (list $ .) }}]
      ports: [{port: 7450}]
    {{- end }}
    {{- range $role := $needs.models }}
    {{- $model := get $.Values.models $role }}
    {{- if eq $model.type "external" }}
    - {{ include "grail.portOf" $model.baseUrl }}
    {{- else if hasKey $servers $role }}
    - to: [{{ include "grail.peer" (list $ (list (print "vllm-" $role))) }}]
      ports: [{port: 8000}]
    {{- end }}
    {{- end }}
    {{- if $needs.data }}
    {{- if eq $.Values.kafka.type "trial" }}
    - to: [{{ include "grail.peer" (list $ (list "kafka")) }}]
      ports: [{port: 9092}]
    {{- else if eq $.Values.kafka.type "strimzi" }}
    - to:
        - podSelector:
            matchLabels: {strimzi.io/name: {{ include "grail.name" $ }}-kafka}
      ports: [{port: 9093}]
    {{- else }}
    {{- range $.Values.kafka.external.brokers }}
    - {{ include "grail.portOf" . }}
    {{- end }}
    {{- end }}
    {{- if eq $.Values.store.type "s3" }}
    - {{ include "grail.portOf" $.Values.store.s3.endpoint }}
    {{- end }}
    {{- end }}
{{- end }}

{{- range $role, $model := $servers }}
---
{{ include "grail.networkPolicy" (list $ (print "vllm-" $role)) }}
  ingress:
    - from: {{ prepend $policy.prometheus (include "grail.peer" (list $ (include "grail.usersOf" (list $ $role) | fromJsonArray)) | fromJson) | toJson }}
      ports: [{port: 8000}]
  egress:
    {{- include "grail.commonEgress" (list $ true) | nindent 4 }}
    {{- if include "grail.isPinned" $model }}
    - to: [{{ include "grail.peer" (list $ (list "coordinator")) }}]
      ports: [{port: 7450}]
    {{- end }}
{{- end }}

{{- if eq .Values.kafka.type "trial" }}
---
{{ include "grail.networkPolicy" (list . "kafka") }}
  ingress:
    - from: {{ include "grail.kafkaPeers" . }}
      ports: [{port: 9092}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
{{- end }}
