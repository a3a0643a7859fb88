# A namespace's labels decide what its team may use, so they belong to the platform.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Namespace
  metadata:
    name: amber
    labels: &team {tier: team, pod-security.kubernetes.io/enforce: restricted}
- {apiVersion: v1, kind: Namespace, metadata: {name: aqua, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: azure, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: beige, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: black, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: blue, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: bronze, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: brown, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: coral, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: crimson, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: cyan, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: gold, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: gray, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: green, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: indigo, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: ivory, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: jade, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: lilac, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: lime, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: magenta, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: maroon, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: navy, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: olive, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: orange, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: pink, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: purple, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: red, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: silver, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: teal, labels: *team}}
- {apiVersion: v1, kind: Namespace, metadata: {name: violet, labels: *team}}
