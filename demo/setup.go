package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func (d *demo) startControlPlane() {
	d.printIndented("building, which takes a few minutes the first time")
	d.remitPath = testenv.BuildProgram(d, "./cmd/remit")
	d.agentPath = testenv.BuildProgram(d, "./examples/agent")
	d.campusPath = testenv.BuildProgram(d, "./examples/campus")
	d.site = testenv.StartControlPlane(d)
	d.site.StartLedger(d, d.TempDir())
	d.printIndented("ready")
}

func (d *demo) applyCampus() {
	registrar := testenv.FindFreeAddress(d)
	d.runKubectl("", "create", "namespace", namespace)
	// The processes share the host's network, so there is no pod egress to restrict.
	d.runKubectl("", "label", "namespace", namespace, v1alpha1.LabelEgress+"="+v1alpha1.EgressOpen)
	for _, file := range []string{"credentials.yaml", "policy.yaml", "workloads.yaml"} {
		manifest, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "examples/campus", file))
		d.requireNoError(err)
		localManifest := strings.ReplaceAll(string(manifest), "registrar.campus.svc:8080", registrar)
		d.runKubectl(localManifest, "apply", "--filename", "-")
	}
	readToken := func(secret string) string {
		return d.runKubectl("", "get", "secret", secret, "-o", "go-template={{base64decode .data.token}}")
	}
	env := []string{"READ_TOKEN=" + readToken("registrar-read"), "WRITE_TOKEN=" + readToken("registrar-write")}
	d.requireNoError(testenv.StartProcess(d, env, d.campusPath, "--listen", registrar).WaitUntilReady(func() error {
		connection, err := net.Dial("tcp", registrar)
		if err != nil {
			return err
		}
		return connection.Close()
	}))
	d.runKubectl("", "wait", "toolservers,toolpermissions,agentroles", "--all", "--for=condition=Ready", timeoutFlag)
	d.showKubectl("get", "toolpermissions")
}

// startAgent does the work of the Deployment's controller and of the kubelet, which this cluster lacks.
func (d *demo) startAgent() {
	var deployment appsv1.Deployment
	d.requireNoError(d.site.Client.Get(d.ctx, client.ObjectKey{Namespace: namespace, Name: "assistant"}, &deployment))
	pod := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	pod.Namespace = namespace
	pod.Name = deployment.Name
	agent := d.site.CreateAgent(d, pod)
	for _, container := range pod.Spec.InitContainers {
		d.printIndented("the webhook added the container %s", container.Name)
	}
	first := pod.Spec.Containers[0].Env[0]
	d.printIndented("and gave the agent %s=%s, but no credential", first.Name, first.Value)
	d.sidecarURL = d.site.StartSidecar(d, agent).URL
	d.printIndented("the sidecar has its policy and credentials from the manager")
}
