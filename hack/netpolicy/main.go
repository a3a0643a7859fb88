// Command netpolicy enforces NetworkPolicies in the one-node test cluster of cluster.sh, with nftables. The usual
// implementations need the kernel's nftables queue or eBPF, which minimal kernels lack.
package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const syncInterval = 100 * time.Millisecond

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config), 0)
	pods := factory.Core().V1().Pods().Lister()
	namespaces := factory.Core().V1().Namespaces().Lister()
	policies := factory.Networking().V1().NetworkPolicies().Lister()
	factory.Start(context.Background().Done())
	var applied string
	for range time.Tick(syncInterval) {
		// A lister reads memory, and returns no error.
		var c cluster
		c.pods, _ = pods.List(labels.Everything())
		c.namespaces, _ = namespaces.List(labels.Everything())
		c.policies, _ = policies.List(labels.Everything())
		ruleset := c.formatRuleset()
		if ruleset == applied {
			continue
		}
		command := exec.Command("nft", "--file", "-")
		command.Stdin = strings.NewReader(ruleset)
		if output, err := command.CombinedOutput(); err != nil {
			log.Printf("nft: %v\n%s", err, output)
			continue
		}
		applied = ruleset
	}
}
