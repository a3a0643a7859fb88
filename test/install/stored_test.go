package install

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// storedObjectsPath is a file of objects that were read back from a cluster. Never edit it to suit a change of the
// API: every later version must accept these objects, and give them the same Ready status.
const storedObjectsPath = "test/install/testdata/stored-v1alpha1.yaml"

type storedObject struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     map[string]any
	Status   struct {
		Conditions []struct{ Type, Status string }
	}
}

func (s storedObject) getReadyStatus() string {
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Ready" {
			return condition.Status
		}
	}
	return ""
}

func parseStoredObject(t *testing.T, text string) (object storedObject) {
	t.Helper()
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(text), &object))
	return object
}

func TestStoredObjectsApplyInAnyOrderUnchanged(t *testing.T) {
	installation := testenv.StartInstallation(t)
	documents := strings.Split(readRepositoryFile(t, storedObjectsPath), "\n---\n")
	for seed := range uint64(2) {
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(documents), reflect.Swapper(documents))
		runKubectl(t, installation.Cluster, strings.Join(documents, "\n---\n"), "apply", "--server-side",
			"--validate=strict", "--filename", "-")
	}
	for _, document := range documents {
		expected := parseStoredObject(t, document)
		testenv.WaitUntil(t, func() error {
			output := runKubectl(t, installation.Cluster, "", "get", expected.Kind, expected.Metadata.Name,
				"-o", "yaml")
			actual := parseStoredObject(t, output)
			if !reflect.DeepEqual(actual.Spec, expected.Spec) || actual.getReadyStatus() != expected.getReadyStatus() {
				return fmt.Errorf("stored as\n%+v\nbut now\n%+v", expected, actual)
			}
			return nil
		})
	}
}
