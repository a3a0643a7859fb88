# Teaches Argo CD when Toolremit's objects are healthy:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file config/argocd/health.yaml
data:
  resource.customizations.health.toolremit.dev_ToolServer: &health |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the manager to see this version"}
    end
    local holds, reason, message = {}, "", ""
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
      if condition.type == "Ready" then
        reason, message = condition.reason, condition.message
      end
    end
    if holds.Stalled then
      return {status = "Degraded", message = message}
    elseif obj.spec.suspend or reason == "Expired" or reason == "Scheduled" then
      return {status = "Suspended", message = message}
    elseif holds.Ready then
      return {status = "Healthy", message = message}
    elseif holds.Reconciling then
      return {status = "Progressing", message = message}
    end
    return {status = "Degraded", message = message}
  resource.customizations.health.toolremit.dev_ToolPermission: *health
  resource.customizations.health.toolremit.dev_ClusterToolServer: *health
  resource.customizations.health.toolremit.dev_ClusterToolPermission: *health
  resource.customizations.health.toolremit.dev_AgentRole: *health
  resource.customizations.health.toolremit.dev_ToolGuardrail: *health
