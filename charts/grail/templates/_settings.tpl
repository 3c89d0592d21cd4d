{{/* Helm reads every number as a float, and would write 40 as 40.0. */}}
{{- define "grail.toml" -}}
{{ regexReplaceAll "(?m)^(\\s*\\w+ = -?\\d+)\\.0$" (toToml .) "${1}" }}
{{- end }}

{{/* cluster.toml, which every GRAIL process reads. */}}
{{- define "grail.settings" -}}
{{ include "grail.toml" (include "grail.allSettings" . | fromYaml) }}
{{- end }}

{{- define "grail.allSettings" -}}
{{ mergeOverwrite (include "grail.wiring" . | fromYaml) (deepCopy .Values.settings) | toYaml }}
{{- end }}

{{- define "grail.wiring" -}}
{{- $auth := .Values.auth -}}
{{- $kafka := include "grail.kafka" . | fromYaml -}}
{{- with .Values.store }}
store: {{ eq .type "s3" | ternary (printf "s3://%s/%s" .s3.bucket .s3.prefix) "/var/lib/grail/store" | trimSuffix "/" | quote }}
{{- end }}
host: 0.0.0.0
allow_unauthenticated: {{ not (or $auth.requireToken $auth.tls.mutual) }}
addresses:
  {{- range include "grail.services" . | splitList " " }}
  {{ . }}: {{ include "grail.host" (list $ .) }}:7450
  {{- end }}
grpc:
  tls: {{ not (empty $auth.tls.existingSecret) }}
  mutual_tls: {{ $auth.tls.mutual }}
  {{- if $auth.requireToken }}
  token_file: /etc/grail/secrets/token
  {{- end }}
  {{- if $auth.namedTokensSecret }}
  named_tokens_file: /etc/grail/secrets/named-tokens
  {{- end }}
  {{- if $auth.tls.existingSecret }}
  cert_file: /etc/grail/secrets/tls.crt
  key_file: /etc/grail/secrets/tls.key
  ca_file: /etc/grail/secrets/ca.crt
  {{- end }}
kafka:
  brokers: {{ toJson $kafka.brokers }}
  prefix: {{ .Values.kafka.prefix | quote }}
  partitions: {{ .Values.kafka.partitions }}
  tls: {{ $kafka.tls | default false }}
  {{- with $kafka.replicationFactor }}
  replication_factor: {{ . }}
  {{- end }}
  {{- if $kafka.caSecret }}
  ca_file: /etc/grail/secrets/kafka-ca.crt
  {{- end }}
  {{- if $kafka.clientSecret }}
  cert_file: /etc/grail/secrets/kafka.crt
  key_file: /etc/grail/secrets/kafka.key
  {{- end }}
  {{- if $kafka.mechanism }}
  sasl_mechanism: {{ $kafka.mechanism }}
  username: {{ $kafka.username | quote }}
  password_file: /etc/grail/secrets/kafka-password
  {{- end }}
models:
  {{- $allowed := .Values.models.allowed }}
  {{- range include "grail.trainingJobs" . | fromYaml }}
  {{- if and .model (or (eq $.Values.models.action.type "none") (ne .model $.Values.models.action.name)) }}
  {{- $allowed = append $allowed .model }}
  {{- end }}
  {{- end }}
  allowed: {{ uniq $allowed | toJson }}
  {{- if ne .Values.models.action.type "none" }}
  adapter_folder: /var/lib/grail/adapters
  {{- end }}
  {{- range $role, $model := pick .Values.models "action" "persona" "critic" }}
  {{- if eq $model.type "transformers" }}
  {{ $role }}:
    name: {{ $model.name | quote }}
    {{- with $model.precision }}
    precision: {{ . }}
    {{- end }}
  {{- else if ne $model.type "none" }}
  {{ $role }}:
    name: {{ $model.name | quote }}
    backend: vllm-server
    concurrency: {{ $model.concurrency }}
    {{- if eq $model.type "external" }}
    base_url: {{ $model.baseUrl | quote }}
    {{- else if and (eq $role "action") (include "grail.actionHoldsVllm" $) }}
    base_url: http://127.0.0.1:8000/v1
    {{- else }}
    base_url: http://{{ include "grail.host" (list $ (print "vllm-" $role)) }}:8000/v1
    {{- end }}
    {{- if or (eq $model.type "vllm") $model.apiKeySecret }}
    api_key_env: {{ upper $role }}_API_KEY
    {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
