package llm

import (
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// ReportRemoval ignores a tool that is cataloged and not granted, since the policy's author chose that.
func (a *access) ReportRemoval(name string, definition *jsontree.Node, schemaKey string) {
	if name == "" || a.IsCataloged(name) {
		return
	}
	a.enforcer.Uncataloged.ReportRemoval(a.caller, a.server, name, func() (string, strictjson.Raw) {
		members, _ := strictjson.ParseObject(definition.Bytes())
		return members.GetString("description"), members.Get(schemaKey)
	})
}
