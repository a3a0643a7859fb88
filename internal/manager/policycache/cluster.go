package policycache

import (
	"context"
	"errors"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// GetClusterObjects returns every ClusterToolServer and ClusterToolPermission, readable or not, whatever their
// selectors are.
func (c *PolicyCache) GetClusterObjects(ctx context.Context) (policy.ClusterObjects, error) {
	var (
		servers     v1alpha1.ClusterToolServerList
		permissions v1alpha1.ClusterToolPermissionList
	)
	err := errors.Join(c.listCached(ctx, "", &servers), c.listCached(ctx, "", &permissions))
	objects := policy.ClusterObjects{
		ClusterServers:     servers.Items,
		ClusterPermissions: permissions.Items,
		OperatorNamespace:  c.OperatorNamespace,
		IsGatewayDisabled:  c.IsGatewayDisabled,
	}
	unknown := &objects.ClusterUnknownFields
	for i := range servers.Items {
		if server := &servers.Items[i]; GetUnreadableReason(server) != "" {
			policy.AddUnknownFields(&unknown.Servers, server.Name, policy.FieldPaths{policy.Undecodable})
		}
	}
	for i := range permissions.Items {
		if permission := &permissions.Items[i]; GetUnreadableReason(permission) != "" {
			policy.AddUnknownFields(&unknown.Permissions, permission.Name, getUnknownFields(permission))
		}
	}
	return objects, err
}
