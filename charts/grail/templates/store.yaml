apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "grail.metadata" (list . "store") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- with .Values.store }}
{{- if and (eq .type "claim") (not .claim.existingClaim) }}
---
{{ include "grail.claim" (list $ "store" .claim (.claim.singleNode | ternary "ReadWriteOnce" "ReadWriteMany")) }}
{{- end }}
{{- end }}
{{- with .Values.modelCache }}
{{- if and (eq .type "claim") (not .claim.existingClaim) }}
---
{{ include "grail.claim" (list $ "model-cache" .claim "ReadWriteMany") }}
{{- end }}
{{- end }}
