{{/*
What each kind of GRAIL pod needs. Its mounts, secrets and NetworkPolicy all follow from this.
data: Kafka and the store. store: the store alone. hub: it downloads models. calls: gRPC services. models: language models.
*/}}
{{- define "grail.components" -}}
coordinator: {data: true, hub: true, calls: [action, persona, game]}
retrieval: {data: true, hub: true}
action: {data: true, hub: true, models: [action]{{ if include "grail.actionPins" . }}, calls: [coordinator]{{ end }}}
discriminator: {data: true, hub: true}
predictor: {data: true, hub: true}
persona: {hub: true, calls: [coordinator], models: [persona, critic]}
game: {hub: true, calls: [coordinator, action], models: [persona, critic]}
worker: {data: true, hub: true, calls: [retrieval, action, predictor, persona, game]}
learner: {data: true, hub: true}
train: {data: true, hub: true, calls: [coordinator]}
chown: {store: true}
check: {calls: [{{ include "grail.services" . | replace " " ", " }}]}
{{- end }}

{{- define "grail.services" -}}
coordinator retrieval action discriminator predictor persona game
{{- end }}

{{/*
The models whose vLLM servers have a Deployment of their own, by role. An adapter is loaded into one server, so the
action model's is in each action pod. But one that scales to zero stands apart, or nothing would be left to call.
*/}}
{{- define "grail.servers" -}}
{{- $servers := dict -}}
{{- range $role, $model := pick .Values.models "action" "persona" "critic" -}}
{{- $sleeps := and $model.autoscaling.enabled (not $model.autoscaling.minReplicas) -}}
{{- if and (eq $model.type "vllm") (or (ne $role "action") $sleeps) }}{{ $_ := set $servers $role $model }}{{ end -}}
{{- end -}}
{{ toYaml $servers }}
{{- end }}

{{/* The services that call a model, as JSON. Takes (list $ ROLE). */}}
{{- define "grail.usersOf" -}}
{{- $users := list -}}
{{- range $component, $needs := include "grail.components" (first .) | fromYaml -}}
{{- if has (last $) $needs.models }}{{ $users = append $users $component }}{{ end -}}
{{- end -}}
{{ toJson $users }}
{{- end }}

{{/* Not empty if the action pods hold vLLM. */}}
{{- define "grail.actionHoldsVllm" -}}
{{- if and (eq .Values.models.action.type "vllm") (not (include "grail.servers" . | fromYaml).action) }}true{{ end -}}
{{- end }}

{{/*
Not empty if a model's vLLM server loads the commit that the cluster has pinned. A folder has none, and a --revision or
--config in extraArgs takes its place. Takes the model's values.
*/}}
{{- define "grail.isPinned" -}}
{{- $isOnHub := regexMatch "^\\w[\\w.-]*(/[\\w.-]+)?$" .name -}}
{{- if and $isOnHub (not (regexMatch "(^| )--(revision|config)[= ]" (join " " .extraArgs))) }}true{{ end -}}
{{- end }}

{{/* Not empty if the action pods ask the coordinator for the pin of the vLLM server that they hold. */}}
{{- define "grail.actionPins" -}}
{{- if include "grail.actionHoldsVllm" . }}{{ include "grail.isPinned" .Values.models.action }}{{ end -}}
{{- end }}

{{/* The three kinds of Kafka in one shape. caSecret holds ca.crt, and clientSecret tls.crt and tls.key. */}}
{{- define "grail.kafka" -}}
{{- $name := include "grail.name" . -}}
{{- with .Values.kafka -}}
{{- if eq .type "trial" -}}
brokers: ["{{ include "grail.host" (list $ "kafka") }}:9092"]
replicationFactor: 1
mechanism: PLAIN
username: grail
passwordSecret: {{ include "grail.authSecret" $ | quote }}
passwordKey: kafka-password
{{- else if eq .type "strimzi" -}}
brokers: ["{{ include "grail.host" (list $ "kafka-bootstrap") }}:9093"]
replicationFactor: {{ min 3 .strimzi.replicas }}
tls: true
caSecret: {{ $name }}-cluster-ca-cert
mechanism: SCRAM-SHA-512
username: {{ $name }}-kafka-user
passwordSecret: {{ $name }}-kafka-user
passwordKey: password
{{- else -}}
brokers: {{ toJson .external.brokers }}
replicationFactor: {{ .external.replicationFactor }}
tls: {{ .external.tls.enabled }}
caSecret: {{ .external.tls.caSecret | quote }}
clientSecret: {{ .external.tls.clientSecret | quote }}
mechanism: {{ .external.sasl.mechanism | quote }}
username: {{ .external.sasl.username | quote }}
passwordSecret: {{ .external.sasl.existingSecret | quote }}
passwordKey: password
{{- end }}
{{- end }}
{{- end }}

{{/* The enabled training jobs by name, with the defaults filled in. */}}
{{- define "grail.trainingJobs" -}}
{{- $jobs := dict -}}
{{- range $name, $given := .Values.training.jobs -}}
{{- if kindIs "map" $given -}}
{{- $job := mergeOverwrite (deepCopy $.Values.training.defaults) (deepCopy $given) -}}
{{- if $job.enabled }}{{ $_ := set $jobs $name $job }}{{ end -}}
{{- end -}}
{{- end -}}
{{ toYaml $jobs }}
{{- end }}
