apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolServer
metadata:
  name: wiki
spec:
  protocol: MCP
  url: http://wiki.platform.svc:8080/mcp
  tools:
  - name: read_page
    action: read
    inputSchema:
      type: object
      properties:
        path: {type: string}
  - name: edit_page
    action: write
    inputSchema:
      type: object
      properties:
        path: {type: string}
        text: {type: string}
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolServer
metadata:
  name: claude
spec:
  protocol: Anthropic
  url: https://api.anthropic.com
  delegate:
  - server: wiki
