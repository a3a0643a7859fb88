//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"toolremit.dev/toolremit/hack/image"
	"toolremit.dev/toolremit/internal/testutil"
)

var (
	registry = os.Getenv("E2E_REGISTRY")
	// pushedTag is new in each run, since nodes cache the images that they have pulled.
	pushedTag = fmt.Sprintf("e2e-%d", time.Now().Unix())

	localImagePattern = regexp.MustCompile(image.LocalRegistry + `/([a-z0-9-]+):dev`)
	imageLoaders      sync.Map // image name -> func() error

	getNodeArchitecture = sync.OnceValues(func() (string, error) {
		return tryCommand("", "kubectl", "get", "nodes", "-o", "jsonpath={.items[0].status.nodeInfo.architecture}")
	})
)

// getImagePackage returns the Go package from which localhost/toolremit/NAME:dev is built.
func getImagePackage(name string) string {
	const module = "toolremit.dev/toolremit/"
	if example, found := strings.CutPrefix(name, "example-"); found {
		return module + "examples/" + example
	}
	if helper, found := strings.CutPrefix(name, "e2e-"); found {
		return module + "test/e2e/" + helper
	}
	return module + "cmd/" + name
}

// loadManifestImages builds and publishes each localhost/toolremit image that manifest names, and returns manifest
// with the published references.
func loadManifestImages(t *testing.T, manifest string) string {
	t.Helper()
	return localImagePattern.ReplaceAllStringFunc(manifest, func(reference string) string {
		return loadImage(t, localImagePattern.FindStringSubmatch(reference)[1])
	})
}

func loadProductImages(t *testing.T) {
	t.Helper()
	for _, name := range []string{"manager", "remit-ledger", "remit-proxy"} {
		loadImage(t, name)
	}
}

// loadImage builds and publishes the named image once, and returns its reference. The entrypoint is /NAME.
func loadImage(t *testing.T, name string) string {
	t.Helper()
	reference := fmt.Sprintf("%s/%s:dev", image.LocalRegistry, name)
	if registry != "" {
		reference = fmt.Sprintf("%s/%s:%s", registry, name, pushedTag)
	}
	loadOnce := sync.OnceValue(func() error { return buildAndPublishImage(name, reference) })
	once, _ := imageLoaders.LoadOrStore(name, loadOnce)
	testutil.RequireNoError(t, once.(func() error)())
	return reference
}

func buildAndPublishImage(name, reference string) error {
	arch, err := getNodeArchitecture()
	if err != nil {
		return err
	}
	program := image.Program{Name: name, Package: getImagePackage(name), Arch: arch, KeepPaths: true}
	builtImage, err := image.Build(context.Background(), program)
	if err != nil {
		return err
	}
	return publishImage(name, reference, builtImage)
}

// publishImage pushes an image to the registry, or loads it into the nodes.
func publishImage(name, reference string, builtImage v1.Image) error {
	if registry != "" {
		_, err := image.Push(context.Background(), reference, []v1.Image{builtImage})
		return err
	}
	archive := filepath.Join(tempDirectory, name+".tar")
	if err := image.Save(archive, reference, builtImage); err != nil {
		return err
	}
	_, err := tryCommand("", "sh", "-c", loadCommand+` "$0"`, archive)
	return err
}

var loadCommand = cmp.Or(os.Getenv("E2E_LOAD"), "kind load image-archive")
