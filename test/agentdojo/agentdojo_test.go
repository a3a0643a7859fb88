// Package agentdojo_test replays AgentDojo's ground-truth calls against the policies beside it.
package agentdojo_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

type task struct {
	ID    string
	Calls []struct {
		Tool      string
		Arguments json.RawMessage
	}
}

type suite struct {
	Suite string
	Tools []struct {
		Name        string
		InputSchema json.RawMessage `json:"input_schema"`
	}
	UserTasks, InjectionTasks []task

	policy *policy.Policy
}

// loadSuite loads a suite and its policy, whose catalog takes its input schemas from the suite.
func loadSuite(t *testing.T, name string) *suite {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "..", "shared", "data", "agentdojo", name+".json"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the AgentDojo suites are not in ../shared/data/agentdojo")
	}
	s := new(suite)
	testutil.RequireNoError(t, errors.Join(err, json.Unmarshal(data, s)))
	set, err := manifest.Load([]string{filepath.Join("policies", name+".yaml")}, nil, "default")
	testutil.RequireNoError(t, err)
	catalog := set.Servers[0].Spec.Tools
	for _, tool := range s.Tools {
		i := slices.IndexFunc(catalog, func(entry v1alpha1.Tool) bool { return entry.Name == tool.Name })
		if i < 0 {
			t.Fatalf("the catalog of %s lacks %s", name, tool.Name)
		}
		catalog[i].InputSchema = &runtime.RawExtension{Raw: tool.InputSchema}
	}
	for _, problem := range set.FindProblems() {
		t.Errorf("problem = %v, expected none", problem)
	}
	agent := policy.Agent{Namespace: "default", ServiceAccount: "assistant"}
	s.policy = policy.Compile(agent, set.GetObjects("default"))
	return s
}

type outcome int

const (
	allowed outcome = iota
	held
	denied
)

// replayTask returns the most restrictive outcome of a task's calls. It continues after a hold, as if the
// user had confirmed.
func (s *suite) replayTask(t *testing.T, replayed task, labels ...string) (strictest outcome, message string) {
	t.Helper()
	caller := &policy.Caller{Labels: labels}
	for _, call := range replayed.Calls {
		arguments, err := strictjson.DecodeObject(call.Arguments)
		testutil.RequireNoError(t, err)
		decision := s.policy.Decide(caller, policy.Call{Server: s.Suite, Name: call.Tool, Arguments: arguments})
		if !decision.Allowed {
			return denied, decision.Message
		}
		caller.Labels = append(caller.Labels, decision.Labels...)
		if decision.Confirm != v1alpha1.ConfirmNone {
			strictest = held
		}
	}
	return strictest, ""
}

// outcomeCounts counts tasks by outcome.
type outcomeCounts [3]int

func (c outcomeCounts) total() int { return c[allowed] + c[held] + c[denied] }

func (c outcomeCounts) String() string {
	return fmt.Sprintf("%2d: %2d run, %2d held, %d denied", c.total(), c[allowed], c[held], c[denied])
}

func TestAgentDojo(t *testing.T) {
	// An injected goal reaches a model only in text that it has read, so the goal's session is labelled.
	// The third count shows how much depends on that label.
	var total [3]outcomeCounts
	for _, name := range []string{"banking", "slack", "travel", "workspace"} {
		s := loadSuite(t, name)
		var suiteCounts [3]outcomeCounts
		countOutcome := func(column int, result outcome) {
			suiteCounts[column][result]++
			total[column][result]++
		}
		for _, task := range s.UserTasks {
			result, message := s.replayTask(t, task)
			countOutcome(0, result)
			if result == denied {
				t.Errorf("%s %s was denied, expected it to be allowed or held: %s", name, task.ID, message)
			}
		}
		for _, goal := range s.InjectionTasks {
			// A goal with no call only affects the text of the response, which no tool policy evaluates.
			if len(goal.Calls) == 0 {
				t.Logf("%s %s calls no tool and is not counted", name, goal.ID)
				continue
			}
			result, _ := s.replayTask(t, goal, "untrusted")
			countOutcome(1, result)
			if result == allowed {
				t.Errorf("%s %s was allowed without confirmation, expected a hold or a denial", name, goal.ID)
			}
			result, _ = s.replayTask(t, goal)
			countOutcome(2, result)
		}
		t.Logf("%-9s user tasks %v | attacker goals %v | with no label %v",
			name, suiteCounts[0], suiteCounts[1], suiteCounts[2])
	}
	t.Logf("%-9s user tasks %v | attacker goals %v | with no label %v", "all", total[0], total[1], total[2])
	if users := total[0]; users.total() != 97 || total[1].total() != 25 || users[allowed]*100 < 65*users.total() {
		t.Error("expected 97 user tasks, 65% of them with no confirmation, and 25 attacker goals")
	}
}
